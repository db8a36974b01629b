"""`export`: convert a dataset for another program."""

from pathlib import Path, PurePosixPath
from typing import cast

from bgtool import console
from bgtool.data import download as downloads
from bgtool.data.export import Format, export_dataset, export_path
from bgtool.data.read import read_dataset
from bgtool.envs import environment
from bgtool.files import check_output
from bgtool.runs.store import Record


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
