"""How a run names the dataset that it was fitted on, and gets it back."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from bgtool import console
from bgtool.data.containers import is_image, is_plain
from bgtool.data.dataset import Dataset, Reading
from bgtool.data.read import fingerprint, original_rows, read_by_first_rules, read_dataset
from bgtool.data.sink import write_npz
from bgtool.errors import BgtoolError

KEPT_ARRAYS = "arrays.npz"


def describe_source(dataset: Dataset, content: str, run: Path) -> dict[str, Any]:
    """`content` is the dataset's fingerprint. Arrays in memory are found where `keep_source` puts them."""
    path = (dataset.path if dataset.in_memory is None else run / KEPT_ARRAYS).resolve()
    place = {"path": str(path), "relative_path": os.path.relpath(path, run.resolve())}
    return place | {"fingerprint": content, "reading": asdict(dataset.reading)}


def keep_source(dataset: Dataset, folder: Path) -> None:
    """Store arrays that came from memory in the run's folder. A file stays where it is."""
    if (source := dataset.in_memory) is not None:
        keys = [key for key, array in source.arrays.items() if is_plain(array.dtype) and not is_image(key, array)]
        write_npz(folder / KEPT_ARRAYS, {key: source.read(key) for key in keys})


def source_path(source: dict[str, Any], run: Path) -> Path:
    """Where the dataset lies beside the run, if both were moved, or else where it was."""
    beside = (run.resolve() / source["relative_path"]).resolve()
    return beside if beside.exists() else Path(source["path"])


def reopen_source(source: dict[str, Any], run: Path) -> Dataset:
    path = source_path(source, run)
    if not path.exists():
        raise BgtoolError(f"{run} was fitted on {path}, which is gone. Put it back, or fit again.")
    dataset = original_rows(read_dataset(path, Reading(**source.get("reading", {}))))
    if fingerprint(dataset) == source["fingerprint"]:
        return dataset
    fitted_on = None if "reading" in source else original_rows(read_by_first_rules(path))
    if fitted_on is None or fingerprint(fitted_on) != source["fingerprint"]:
        raise BgtoolError(f"{path} has changed since {run} was fitted on it. Run `bgtool fit` again.")
    # Where only timeouts, resets or unknown successors are read otherwise today, the models still hold.
    if all(np.array_equal(getattr(dataset, name), getattr(fitted_on, name)) for name in ("actions", "terminals")):
        return dataset
    cause = "its terminals are time limits" if dataset.stored_rows is None else "its actions are a row late"
    console.warn(
        f"{run} was fitted by an earlier bgtool, which missed that in {path} {cause}. Its models and what they add "
        "share that mistake, so run `bgtool fit` again."
    )
    return fitted_on
