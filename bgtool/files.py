"""Files and folders that appear whole or not at all."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bgtool.errors import BgtoolError

HDF5_SUFFIXES = (".hdf5", ".h5", ".hdf")
ARRAY_SUFFIXES = (*HDF5_SUFFIXES, ".npz")
PICKLE_SUFFIXES = (".pkl", ".pickle")
_TELLING_SUFFIXES = (*ARRAY_SUFFIXES, *PICKLE_SUFFIXES, ".npy", ".csv", ".json", ".parquet", ".pt", ".gz", ".zip")


def check_suffix(path: Path, true_suffixes: tuple[str, ...]) -> None:
    """Refuse a name that promises another format than the file will have."""
    if (suffix := path.suffix.lower()) in _TELLING_SUFFIXES and suffix not in true_suffixes:
        raise BgtoolError(
            f"{path} would not be a {suffix} file. End its name in {' or '.join(true_suffixes) or 'something else'}; "
            "`bgtool export` writes other formats."
        )


def check_output(path: Path, force: bool, *inputs: Path) -> None:
    """Refuse, before any work, an output that would replace an input, or anything else without `force`."""
    target = path.resolve()
    for source in inputs:
        same = path.exists() and source.exists() and path.samefile(source)
        if (
            same
            or source.resolve().is_relative_to(target)
            or (path.exists() and target.is_relative_to(source.resolve()))
        ):
            raise BgtoolError(f"Writing {path} would overwrite the input {source}. Choose another output path.")
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise BgtoolError(f"{path} is a device or a pipe, and results take their names by a rename. Name a file.")
    if path.exists() and not force:
        raise BgtoolError(f"{path} already exists. Choose another path, or pass --force to replace it.")


@contextmanager
def exclusive(path: Path, wait: bool = False) -> Iterator[None]:
    """Keep other bgtool commands from writing `path`. The lock ends with the process, however that ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{path.name}.lock")
    while True:
        with lock.open("a") as held:
            try:
                fcntl.flock(held, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BgtoolError(f"Another command is writing {path}. Wait for it, or choose another path.") from None
            if os.fstat(held.fileno()).st_nlink:  # Otherwise its last holder has just deleted it.
                try:
                    yield
                finally:
                    lock.unlink(missing_ok=True)
                return


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path, wait: bool = False) -> Iterator[Path]:
    """Yield a hidden path for a file or folder, which takes the name `path` once the block has succeeded."""
    partial = path.with_name(f".{path.name}.partial")
    replaced = path.with_name(f".{path.name}.replaced")
    with exclusive(path, wait):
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
            if replaced.exists() and not path.exists():  # Stopped between the two renames, now or in an earlier run.
                replaced.rename(path)
            remove(partial)


def check_output_file(path: Path, force: bool, *inputs: Path) -> None:
    if path.is_dir():
        raise BgtoolError(f"{path} is a folder. Name a file.")
    check_output(path, force, *inputs)
    check_suffix(path, ARRAY_SUFFIXES)


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic(path, wait=True) as partial:
        partial.write_text(json.dumps(content, indent=1) + "\n")
