"""Result folders, the unfinished work behind them, and the working directory's latest fit and expansion."""

import json
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from bgtool import __version__, console
from bgtool.errors import BgtoolError
from bgtool.files import atomic, check_output, exclusive, remove, write_json
from bgtool.hashing import digest

FORMAT_VERSION = 6
RUNS = Path("runs")
STATE = Path(".bgtool")
Record = dict[str, Any]
_on_work: ContextVar[Callable[[], object]] = ContextVar("on_work", default=lambda: None)


def default_folder(source: Path, kind: str, identity: str) -> Path:
    """Named by what goes into it, so that a command with other inputs never lands on it."""
    return RUNS / f"{re.sub(r'[^A-Za-z0-9_.-]', '_', source.stem)[:60]}-{kind}-{identity[:8]}"


def work_folder(result: Path) -> Path:
    return result.with_name(f".{result.name}.work")


def _read_json(path: Path) -> Record:
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise BgtoolError(f"{path} is damaged. Delete it and run the command that made it again.")
    return content


def write_manifest(folder: Path, kind: str, identity: str, content: Record) -> None:
    header = {"format_version": FORMAT_VERSION, "bgtool_version": __version__, "identity": identity}
    write_json(folder / f"{kind}.json", header | content)


def read_manifest(folder: Path, kind: str) -> Record:
    if not (folder / f"{kind}.json").is_file():
        if work_folder(folder.resolve()).exists():
            raise BgtoolError(f"The {kind} {folder} is unfinished. Run the command that started it again to resume.")
        raise BgtoolError(f"{folder} is not a bgtool {kind}: it has no {kind}.json.")
    manifest = _read_json(folder / f"{kind}.json")
    if manifest.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise BgtoolError(
            f"{folder} has format version {manifest.get('format_version')}, and this bgtool reads up to "
            f"{FORMAT_VERSION}. Upgrade bgtool."
        )
    return manifest


def is_done(folder: Path, kind: str, identity: str, force: bool, source: Path) -> bool:
    """Whether `folder` already holds this very result. Raises where writing it would destroy something else."""
    if folder.is_dir() and not any(folder.iterdir()):
        return False
    ours = (folder / f"{kind}.json").is_file()
    if ours and not force and read_manifest(folder, kind)["identity"] == identity:
        console.note(f"{folder} already holds this {kind}; --force makes it again.")
        return True
    if folder.exists() and not ours:
        raise BgtoolError(f"{folder} exists and is not a bgtool {kind}, so it is never replaced. Choose another path.")
    check_output(folder, force, source)
    return False


@contextmanager
def resumable(result: Path, identity: str) -> Iterator[Path]:
    """A folder for work towards `result`. It outlives an interruption, and goes once the block has succeeded."""
    work = work_folder(result)
    with exclusive(work):
        _on_work.get()()
        marker = work / f"{identity}-{FORMAT_VERSION}.id"
        if marker.exists():
            console.note(f"Resuming the unfinished {result}.")
        else:
            remove(work)
            work.mkdir()
            marker.touch()
        yield work
        marker.unlink()
        remove(work)


@contextmanager
def publishing(result: Path, work: Path) -> Iterator[Path]:
    """The folder that becomes `result`, with the training log in it."""
    with atomic(result) as folder:
        if result.is_dir():  # Whatever else the user keeps in a result that is being replaced is carried over.
            shutil.copytree(result, folder, symlinks=True)
        folder.mkdir(exist_ok=True)
        # After a resume, steps since the last checkpoint stand twice; a kill may also have torn a line.
        lines = (work / "log.jsonl").read_text().splitlines() if (work / "log.jsonl").exists() else []
        whole = dict.fromkeys(line for line in lines if line.count("{") == line.count("}") == 1)
        (folder / "log.jsonl").write_text("".join(f"{line}\n" for line in whole))
        yield folder


def _stamp(path: Path) -> str | None:
    return digest(path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None


@contextmanager
def as_latest(stage: str) -> Iterator[Record]:
    """Make a fit or an expansion the latest, once the block has set "path" and succeeded.

    It stands as unfinished from the moment that `resumable` work begins, so a refused command changes nothing.
    """
    pointer = STATE / f"latest-{stage}.json"
    entry: Record = {"attempt": uuid.uuid4().hex}

    @cache
    def begin() -> bool:
        superseded = {STATE / "latest-expansion.json": {"superseded": True}} if stage == "fit" else {}
        begun = {pointer: {"attempt": entry["attempt"]}}
        return all(_remember(path, content) for path, content in (begun | superseded).items())

    token = _on_work.set(begin)
    try:
        yield entry
    finally:
        _on_work.reset(token)
    if begin() and _read_json(pointer).get("attempt") == entry["attempt"]:
        _remember(pointer, {"path": str(entry["path"]), "stamp": _stamp(entry["path"])})


def _remember(pointer: Path, content: Record) -> bool:
    try:
        write_json(pointer, content)
    except OSError as error:
        console.note(f"{STATE} can't be written here ({error.strerror}), so name this result in later commands.")
        return False
    return True


def latest(stage: str) -> Path:
    pointer = STATE / f"latest-{stage}.json"
    command, argument = ("fit", "a run") if stage == "fit" else ("expand", "a dataset")
    remedy = f"Run `bgtool {command}`, or name {argument}."
    if not pointer.exists():
        raise BgtoolError(f"There is no {stage} in this directory yet. {remedy}")
    entry = _read_json(pointer)
    if "superseded" in entry:
        raise BgtoolError(f"The latest fit in this directory has not been expanded. {remedy}")
    if "path" not in entry:
        raise BgtoolError(f"The latest {stage} in this directory is unfinished. {remedy}")
    path = Path(entry["path"])
    if not path.exists() or (path.is_file() and _stamp(path) != entry["stamp"]):
        raise BgtoolError(f"The latest {stage}, {path}, has changed or gone since it was written. {remedy}")
    console.note(f"Using the latest {stage}: {path}")
    return path
