"""`download`: fetch a published dataset."""

from pathlib import Path

from bgtool import console
from bgtool.data import download as downloads
from bgtool.runs.store import Record


def download(task: str, out: Path | str | None = None, *, mirror: str | None = None, force: bool = False) -> Record:
    """Fetch one of D4RL's files by its task's name, or a Minari dataset by its id."""
    path = downloads.download(task, None if out is None else Path(out), force, *([mirror, mirror] if mirror else []))
    console.note(f"Wrote {path}.")
    return {"dataset": str(path)}
