"""`fit`: train the models into a run folder."""

from pathlib import Path

from bgtool import console, store
from bgtool.backends.dispatch import Backends
from bgtool.config import Config
from bgtool.data.dataset import Dataset
from bgtool.data.read import fingerprint, original_rows, read_dataset
from bgtool.errors import BgtoolError
from bgtool.hashing import digest
from bgtool.pipeline import environment
from bgtool.pipeline.learner import Learner
from bgtool.pipeline.learning import learn
from bgtool.pipeline.run import describe_source, save_run
from bgtool.pipeline.setup import ConfigSource, configure, within_gpu_memory
from bgtool.store import Record


def fit(
    data: Path | str,
    run: Path | str | None = None,
    *,
    method: str | None = None,
    env: str | None = None,
    episode_limit: int | None = None,
    use_original_rows: bool = False,
    preset: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    config: ConfigSource = None,
    force: bool = False,
) -> Record:
    """Train the value function, the denoiser and the world models on a dataset. An unfinished run resumes."""
    with store.as_latest("fit") as latest:
        flags = {"method": method, "env": env, "episode_limit": episode_limit, "preset": preset, "seed": seed}
        settings, backends = configure(device, config, flags)
        dataset = read_unexpanded(data, use_original_rows)
        record = fit_dataset(dataset, None if run is None else Path(run), settings, backends, force)
        latest["path"] = Path(record["run"])
    return record


def read_unexpanded(data: Path | str, use_original_rows: bool) -> Dataset:
    dataset = read_dataset(data)
    if dataset.synthetic is not None and not use_original_rows:
        raise BgtoolError(
            f"{dataset.path} is already expanded, and models trained on generated rows drift from the physics. "
            "Pass --use-original-rows to use only the rows that it was made from."
        )
    for problem in dataset.problems:
        console.warn(problem)
    return original_rows(dataset)


def fit_dataset(
    dataset: Dataset, run: Path | None, config: Config, backends: Backends, force: bool, checkpoints: Path | None = None
) -> Record:
    env = environment.env_name(dataset, config.env)
    limit = environment.episode_limit(dataset, config.env, config.episode_limit)
    config = config.model_copy(update={"env": config.env and env})
    content = fingerprint(dataset)
    identity = digest(
        content, str(dataset.path.resolve()), config.model_dump(exclude={"dt"}), env, limit, backends.device.type
    )
    run = run or store.default_folder(dataset.path, config.method, identity)
    if not store.is_done(run, "run", identity, force, dataset.path):
        if not config.branches.gated:
            console.warn("The quality gates are off, as in the smoke preset: this run is good for tests only.")
        with store.resumable(run.resolve(), identity) as work:
            fitted, config = within_gpu_memory(
                lambda sized: learn(Learner(dataset, sized, limit, checkpoints or work, work / "log.jsonl", backends)),
                config,
            )
            facts = {"dataset": describe_source(dataset, content, run), "env": env, "backends": backends.report()}
            facts["proposer"] = "denoiser" if fitted.models.actor is None else "actor"
            with store.publishing(run.resolve(), work) as folder:
                save_run(folder, identity, fitted, config, facts)
    manifest = store.read_manifest(run, "run")
    found = {"proposer": manifest["proposer"], **manifest["calibration"]}
    _print_calibration(found, config)
    console.note(f"Run: {run}")
    return {"run": str(run), "env": env, "backends": manifest["backends"], **found}


def _print_calibration(found: Record, config: Config) -> None:
    rows = [
        ("Branches come from", f"the {found['proposer']}"),
        ("Discount γ", f"{found['gamma']:.4f}"),
        ("Step error on held-out rows", f"{found['held_out_error']:.2%}"),
        ("δ = 1 in reward units", f"{found['delta_unit']:.3g}"),
    ]
    if config.branches.chained:
        rows += [
            ("World models' disagreement on chains", f"{found['chain_doubt']:.2%}"),
            *([("Spread of the variants", f"{found['spread']:g}")] if found["proposer"] == "denoiser" else []),
            ("Trust, from 0 to 1", f"{found['trust']:.2f}"),
        ]
    console.table("Fitted", ("", ""), rows)
