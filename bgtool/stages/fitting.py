"""Fit a dataset into a run folder."""

from pathlib import Path

from bgtool import console
from bgtool.backends.dispatch import Backends
from bgtool.config import Config
from bgtool.data.dataset import Dataset
from bgtool.data.read import fingerprint, original_rows
from bgtool.data.reference import describe_source, keep_source
from bgtool.data.reward_function import RewardFunction
from bgtool.data.sources import Source
from bgtool.envs import environment
from bgtool.errors import BgtoolError
from bgtool.hashing import digest
from bgtool.methods.registry import fit_method
from bgtool.methods.verdict import Verdict
from bgtool.methods.workshop import Workshop
from bgtool.runs import store
from bgtool.runs.run import save_run
from bgtool.runs.store import Record
from bgtool.stages.reading import open_dataset
from bgtool.stages.setup import within_gpu_memory
from bgtool.stages.user_reward import reward_digest


def read_unexpanded(
    data: Source,
    use_original_rows: bool,
    env: str | None = None,
    limit: int | None = None,
    alignment: str | None = None,
) -> Dataset:
    dataset = open_dataset(data, env, limit, alignment)
    if dataset.synthetic is not None and not use_original_rows:
        raise BgtoolError(
            f"{dataset.path} is already expanded, and models trained on generated rows drift from the physics. "
            "Pass --use-original-rows to use only the rows that it was made from."
        )
    for problem in dataset.problems:
        console.warn(problem)
    return original_rows(dataset)


def fit_dataset(
    dataset: Dataset,
    run: Path | None,
    config: Config,
    backends: Backends,
    force: bool,
    checkpoints: Path | None = None,
    reward: RewardFunction | None = None,
) -> Record:
    env = environment.env_name(dataset, config.env)
    limit = environment.episode_limit(dataset, config.env, config.episode_limit)
    config = config.model_copy(update={"env": config.env and env})
    content = fingerprint(dataset)
    identity = digest(
        store.FORMAT_VERSION,
        content,
        str(dataset.path.resolve()),
        config.model_dump(exclude={"dt"}),
        env,
        limit,
        backends.device.type,
        reward and reward_digest(reward, dataset),
    )
    run = run or store.default_folder(dataset.path, config.method, identity)
    if not store.is_done(run, "run", identity, force, dataset.path):
        if not config.branches.gated:
            console.warn("The quality gates are off, as in the smoke preset: this run is good for tests only.")
        with store.resumable(run.resolve(), identity) as work:
            (chosen, fitted), config = within_gpu_memory(
                lambda sized: fit_method(
                    Workshop(dataset, sized, limit, checkpoints or work, work / "log.jsonl", backends, reward)
                ),
                config,
            )
            facts: Record = {
                "dataset": describe_source(dataset, content, run),
                "env": env,
                "backends": backends.report(),
            }
            facts |= {"method": config.method, "chosen_method": chosen, "proposer": fitted.proposer_name(config)}
            idle = fitted.idle_settings(config) | (set() if config.branches.gated else {"branches.delta"})
            facts |= {"idle_settings": sorted(idle), "findings": fitted.findings()}
            facts |= fitted.verdict()._asdict() | {"reward": reward and reward.name}
            with store.publishing(run.resolve(), work) as folder:
                keep_source(dataset, folder)
                save_run(folder, identity, fitted, config, facts)
    manifest = store.read_manifest(run, "run")
    found = {"proposer": manifest["proposer"], **manifest["calibration"]}
    verdict = Verdict(manifest["verdict"], manifest["reasons"])
    _print_calibration(found, manifest["findings"])
    verdict.show()
    console.note(f"Run: {run}")
    return {"run": str(run), "env": env, "backends": manifest["backends"], **verdict._asdict(), **found}


def _print_calibration(found: Record, findings: dict[str, str]) -> None:
    rows = [
        ("Branches come from", f"the {found['proposer']}"),
        ("Discount γ", f"{found['gamma']:.4f}"),
        ("Median step error on held-out rows", f"{found['held_out_error']:.2%}"),
        ("δ = 1 in reward units", f"{found['delta_unit']:.3g}"),
    ]
    console.table("Fitted", ("", ""), [*rows, *findings.items()])
