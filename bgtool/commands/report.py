"""`report`: one page that sets a run's generated rows beside the recorded ones."""

from pathlib import Path
from tempfile import TemporaryDirectory

from bgtool import console
from bgtool.backends.dispatch import Backends, choose_device
from bgtool.data.dataset import Dataset
from bgtool.data.read import fingerprint, original_rows, read_dataset
from bgtool.envs import environment
from bgtool.envs.tasks import resolve_task
from bgtool.errors import BgtoolError
from bgtool.files import atomic, check_output_file
from bgtool.ranks import Ranks
from bgtool.reporting.findings import GENERATED_ROWS, learning_curves, sections
from bgtool.reporting.page import render
from bgtool.runs import store
from bgtool.runs.policy import StoredPolicy
from bgtool.runs.run import Run
from bgtool.runs.store import Record
from bgtool.stages.expanding import expand_run


def report(
    run: Path | str | None = None,
    out: Path | str = "report.html",
    *,
    data: Path | str | None = None,
    policy: Path | str | None = None,
    env: str | None = None,
    device: str | None = None,
    force: bool = False,
) -> Record:
    """Plot a run and an expansion of it: `data`, else its latest, else a small one made for the purpose."""
    opened, out = Run.open(run), Path(out)
    check_output_file(out, force, opened.dataset_path, opened.folder, *([Path(data)] if data else []))
    backends = Backends(choose_device(device), opened.config.kernels)
    stored = StoredPolicy.open(policy) if policy else None
    expansion = _expansion(opened, data)
    dataset = expansion or _sample(opened, backends)
    check_output_file(out, force, dataset.path)
    original = original_rows(dataset)
    if stored:
        _check_policy(stored, opened, original)
    keys = dataset.observation_keys
    task = resolve_task(env, keys) if env else environment.stored_task(opened.manifest["env"], keys, "replay")
    if task:
        environment.check_sizes(task, dataset.observations.shape[1], dataset.actions.shape[1], opened.dataset_path)

    made = dataset.provenance if dataset.synthetic is not None else {}
    judged = made if expansion and "verdict" in made else opened.manifest
    facts = {
        "Env": task.name if task else opened.manifest["env"] or "unknown",
        "Method": opened.config.method,
        "Preset": opened.config.preset,
        "Original rows": f"{len(original):,}",
        "Added rows": f"{len(dataset) - len(original):,}",
    }
    if len(dataset) > len(original):
        facts |= {"Unique rows": f"{made['unique_rows']:,}", "Target return": f"{made['target_return']:g}"}
    facts |= opened.manifest.get("findings", {})
    logs = [folder / "log.jsonl" for folder in (opened.folder, *([stored.folder] if stored else []))]
    found = [*sections(original, dataset, task), *learning_curves(logs)]
    title = opened.dataset_path.name if dataset is original else f"{dataset.path.name}, from {opened.dataset_path.name}"
    page = render(title, judged.get("verdict"), judged.get("reasons", []), facts, found)
    with atomic(out) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
    console.note(f"Wrote {out}.")
    return {"report": str(out), "run": str(opened.folder), "verdict": judged.get("verdict")}


def _expansion(run: Run, data: Path | str | None) -> Dataset | None:
    try:
        dataset = read_dataset(data or store.latest("expansion"))
        if dataset.synthetic is None or dataset.provenance.get("run_identity") != run.manifest["identity"]:
            raise BgtoolError(f"{dataset.path} is not an expansion of {run.folder}. Name one that is with --data.")
        return dataset
    except BgtoolError:
        if data:
            raise
    return None


def _sample(run: Run, backends: Backends) -> Dataset:
    if run.manifest.get("verdict") == "skip":
        return run.dataset()
    console.note("This run has no latest expansion, so the report shows a small sample. --data names a file instead.")
    rows = min(GENERATED_ROWS, run.config.branches.unique_rows)
    config = run.config.model_copy(update={"branches": run.config.branches.model_copy(update={"rows": rows})})
    with TemporaryDirectory() as folder:
        sample = Path(folder, "A sample")
        expand_run(run, run.dataset(), sample, config, backends, Ranks(alone=True))
        return read_dataset(sample)


def _check_policy(policy: StoredPolicy, run: Run, original: Dataset) -> None:
    """It must have learned from the run's dataset, or from some expansion of it."""
    facts, ours = policy.manifest, (run.manifest["dataset"]["fingerprint"], fingerprint(original))
    if "dataset" in facts:
        belongs = facts["dataset"]["fingerprint"] in ours
    else:  # Formats 1 and 2 don't say what an expansion was made from.
        belongs = facts["dataset_fingerprint"] in ours or facts["env"] == run.manifest["env"]
    if not belongs:
        raise BgtoolError(
            f"{policy.folder} was trained on another dataset than {run.dataset_path.name} or an expansion of it. "
            "Name one of this run's policies, or leave out --policy."
        )
