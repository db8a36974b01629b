"""Put a run's findings on one page that needs no other file."""

import base64
import io
from collections.abc import Iterable
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory

from bgtool import console, store
from bgtool.backends.dispatch import Backends, choose_device
from bgtool.data.dataset import Dataset
from bgtool.data.read import read_dataset
from bgtool.errors import BgtoolError
from bgtool.files import atomic, check_output_file
from bgtool.pipeline import environment
from bgtool.pipeline.expand import expand_run
from bgtool.pipeline.run import Run
from bgtool.ranks import Ranks
from bgtool.reporting.findings import GENERATED_ROWS, Section, sections
from bgtool.store import Record

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #212529; max-width: 1040px; margin: 2rem auto; padding: 0 1rem }
h1, dd { overflow-wrap: anywhere } h2 { font-size: 1.1rem; margin: 0 } p { color: #5c6670; margin: 0 0 .4rem }
dl { display: flex; flex-wrap: wrap; gap: .6rem 2.2rem; padding: 1rem; background: #f4f5f7; border-radius: 6px }
dt { color: #5c6670; font-size: .85rem } dd { margin: 0; font-weight: 600 }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: 1.8rem }
.wide { grid-column: 1 / -1 } img { width: 100% }
"""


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
    page = _page(f"{expanded.path.name}, from {opened.dataset_path.name}", facts, found)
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


def _section(section: Section) -> str:
    picture = io.BytesIO()
    section.figure.savefig(picture, format="png", dpi=130)
    return (
        f'<section class="{"wide" if section.wide else ""}"><h2>{escape(section.title)}</h2>'
        f'<p>{escape(section.caption)}</p><img alt="{escape(section.title)}" '
        f'src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"></section>'
    )


def _page(title: str, facts: dict[str, str], found: Iterable[Section]) -> str:
    listed = "".join(f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>" for name, value in facts.items())
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{STYLE}</style>\n"
        f"<h1>{escape(title)}</h1><dl>{listed}</dl>\n<main>{''.join(map(_section, found))}</main></html>\n"
    )
