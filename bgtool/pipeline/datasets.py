"""`collect`, `download`, `inspect` and `export`: the stages that need no torch."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import cast

from bgtool import console
from bgtool.data import download as downloads
from bgtool.data.export import Format, export_dataset, export_path
from bgtool.data.read import read_dataset
from bgtool.data.summary import print_summary, summarise
from bgtool.data.write import write_dataset
from bgtool.envs.collect import collect as collect_rows
from bgtool.envs.tasks import resolve_task
from bgtool.files import check_output, check_output_file
from bgtool.pipeline import environment
from bgtool.store import Record


def collect(
    task: str,
    out: Path | str,
    *,
    rows: int | None = None,
    policies: Sequence[Path | str] | None = None,
    seed: int = 0,
    force: bool = False,
) -> Record:
    """Make a dataset with D4RL's recipe. Tasks other than Maze2d need actor weights."""
    out, actors = Path(out), [Path(policy) for policy in policies or ()]
    resolved = resolve_task(task)
    check_output_file(out, force, *actors, *([Path(task)] if environment.is_layout_file(task) else []))
    arrays, provenance = collect_rows(resolved, rows, seed, actors)
    write_dataset(out, arrays, provenance)
    console.note(f"Wrote {out}: {len(arrays['rewards']):,} rows, {provenance['source']}.")
    return {"dataset": str(out), "rows": len(arrays["rewards"]), "env": resolved.name}


def download(task: str, out: Path | str | None = None, *, mirror: str | None = None, force: bool = False) -> Record:
    """Fetch one of D4RL's files by its task's name, or a Minari dataset by its id."""
    path = downloads.download(task, None if out is None else Path(out), force, *([mirror, mirror] if mirror else []))
    console.note(f"Wrote {path}.")
    return {"dataset": str(path)}


def inspect(data: Path | str) -> Record:
    """What a dataset holds, how it was split and what is wrong with it."""
    dataset = read_dataset(data)
    summary = summarise(dataset) | {"dataset": str(dataset.path), "env": environment.env_name(dataset, None)}
    print_summary(summary)
    return summary


def export(data: Path | str, to: str, out: Path | str, *, env: str | None = None, force: bool = False) -> Record:
    """Write a dataset as `d4rl-dir`, `dt-pickle` or `minari`."""
    dataset = read_dataset(data)
    task = environment.static_task(environment.env_name(dataset, env))
    url_path = downloads.D4RL_FILES.get(task.name) if task else None
    destination = cast(Format, to), Path(out), url_path and PurePosixPath(url_path).name
    check_output(export_path(*destination), force, dataset.path)
    path = export_dataset(dataset, *destination)
    console.note(f"Wrote {path}.")
    return {"dataset": str(path), "format": to}
