"""Files and folders that appear whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bgtool.errors import BgtoolError


def check_output(path: Path, force: bool, *inputs: Path) -> None:
    """Refuse, before any work, an output that would replace an input, or anything else without `force`."""
    target = path.resolve()
    for source in inputs:
        if source.resolve().is_relative_to(target) or (path.exists() and source.exists() and path.samefile(source)):
            raise BgtoolError(f"Writing {path} would overwrite the input {source}. Choose another output path.")
    if path.exists() and not force:
        raise BgtoolError(f"{path} already exists. Choose another path, or pass --force to replace it.")


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Keep other bgtool commands from writing `path`. The lock ends with the process, however that ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise BgtoolError(f"Another bgtool command is writing {path}. Wait for it, or choose another path.") from None
    try:
        yield
    finally:
        lock.release()


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path for a file or folder, which takes the name `path` once the block has succeeded."""
    partial = path.with_name(f".{path.name}.partial")
    replaced = path.with_name(f".{path.name}.replaced")
    with exclusive(path):
        remove(partial)  # A killed command may have left one.
        try:
            yield partial
            for file in partial.rglob("*") if partial.is_dir() else [partial]:
                if file.is_file():
                    with file.open("rb+") as written:
                        os.fsync(written.fileno())
            if partial.is_dir() and path.exists():  # A rename can't replace a folder.
                remove(replaced)
                path.rename(replaced)
            partial.replace(path)
            remove(replaced)
        finally:
            remove(partial)


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=1) + "\n")
