"""`report`: one page of plots for a run and its expansion."""

from pathlib import Path
from tempfile import TemporaryDirectory

from bgtool import console
from bgtool.backends.dispatch import Backends, choose_device
from bgtool.data.dataset import Dataset
from bgtool.data.read import read_dataset
from bgtool.envs import environment
from bgtool.errors import BgtoolError
from bgtool.files import atomic, check_output_file
from bgtool.ranks import Ranks
from bgtool.reporting.findings import GENERATED_ROWS, sections
from bgtool.reporting.page import render
from bgtool.runs import store
from bgtool.runs.run import Run
from bgtool.runs.store import Record
from bgtool.stages.expanding import expand_run


def report(
    run: Path | str | None = None,
    out: Path | str = "report.html",
    *,
    data: Path | str | None = None,
    policy: Path | str | None = None,
    device: str | None = None,
    force: bool = False,
) -> Record:
    """Plot a run and an expansion of it: `data`, else its latest, else a small one made for the purpose."""
    opened, out = Run.open(run), Path(out)
    check_output_file(out, force, opened.dataset_path, opened.folder, *([Path(data)] if data else []))
    backends = Backends(choose_device(device), opened.config.kernels)
    folders = [opened.folder]
    if policy:
        store.read_manifest(Path(policy), "policy")
        folders.append(Path(policy))
    expanded = _expansion(opened, data, backends)
    check_output_file(out, force, expanded.path)
    task = environment.stored_task(opened.manifest["env"], expanded.observation_keys)
    made = expanded.provenance
    facts = {
        "Env": opened.manifest["env"] or "unknown",
        "Method": opened.config.method,
        "Preset": opened.config.preset,
        "Original rows": f"{made['original']['rows']:,}",
        "Added rows": f"{made['added_rows']:,}",
        "Unique rows": f"{made['unique_rows']:,}",
        "Candidates accepted": f"{made['accepted'] / made['candidates']:.1%}",
        "Target return": f"{made['target_return']:g}",
    }
    found = sections(opened, expanded, task, [folder / "log.jsonl" for folder in folders], backends)
    page = render(f"{expanded.path.name}, from {opened.dataset_path.name}", facts, found)
    with atomic(out) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
    console.note(f"Wrote {out}.")
    return {"report": str(out), "run": str(opened.folder)}


def _expansion(run: Run, data: Path | str | None, backends: Backends) -> Dataset:
    try:
        dataset = read_dataset(data or store.latest("expansion"))
        if dataset.synthetic is None or dataset.provenance.get("run_identity") != run.manifest["identity"]:
            raise BgtoolError(f"{dataset.path} is not an expansion of {run.folder}. Name one that is with --data.")
        return dataset
    except BgtoolError:
        if data:
            raise
    console.note("This run has no latest expansion, so the report shows a small sample. --data names a file instead.")
    rows = min(GENERATED_ROWS, run.config.branches.unique_rows)
    config = run.config.model_copy(update={"branches": run.config.branches.model_copy(update={"rows": rows})})
    with TemporaryDirectory() as folder:
        sample = Path(folder, "A sample")
        expand_run(run, run.dataset(), sample, config, backends, Ranks(alone=True))
        return read_dataset(sample)
