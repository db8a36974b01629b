"""From a file, folder or Minari id to a checked Dataset."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bgtool.data.columns import Columns, read_columns, read_flags
from bgtool.data.containers import Container
from bgtool.data.dataset import Dataset
from bgtool.data.provenance import PROVENANCE_KEYS, read_provenance
from bgtool.data.sources import locate, open_source
from bgtool.data.split import Split, same_rows, split_rows
from bgtool.errors import BgtoolError

_PER_ROW_FIELDS = (
    "observations",
    "next_observations",
    "actions",
    "rewards",
    "terminals",
    "timeouts",
    "continues",
    "modelled",
)
_ENV_KEYS = ("metadata/env_id", "metadata/env_name", "metadata/env", "env_id", "env_name")


def read_dataset(source: str | Path) -> Dataset:
    """Read a D4RL-style HDF5 or .npz file, a Minari folder or the id of a local Minari dataset."""
    with open_source(locate(source)) as container:
        return _from_container(container, read_provenance(container))


def original_rows(dataset: Dataset) -> Dataset:
    """The dataset that an expanded one was made from. Any other dataset is returned as it is."""
    if dataset.synthetic is None:
        return dataset
    original = dataset.provenance["original"]
    # Copies, so that the added rows can be freed.
    per_row = {name: value for name, value in vars(dataset).items() if name in _PER_ROW_FIELDS}
    if not original["has_next_observations"]:
        per_row["next_observations"] = None
    arrays: dict[str, Any] = {
        name: None if value is None else value[: original["rows"]].copy() for name, value in per_row.items()
    }
    return replace(
        dataset,
        **arrays,
        resets=dataset.resets[dataset.resets < original["rows"]],
        synthetic=None,
        env_id=original["env"],
        episode_limit=original["episode_limit"],
        is_minari=original["is_minari"],
        provenance=original["provenance"],
    )


def fingerprint(dataset: Dataset) -> str:
    """A hash of the rows, which doesn't depend on how the source stored them."""
    digest = hashlib.sha256(repr((dataset.observations.shape, dataset.actions.shape)).encode())
    for array in (dataset.observations, dataset.actions, dataset.rewards, dataset.terminals, dataset.timeouts):
        digest.update(array.data)
    digest.update(dataset.continues.data)
    # Elsewhere the next observation is the following row's, and would only be hashed twice.
    if dataset.next_observations is not None:
        ends = ~dataset.continues
        last, successors = dataset.observations[ends], dataset.next_observations[ends]
        digest.update(successors[~same_rows(last, successors)].tobytes())
    return digest.hexdigest()[:32]


def _from_container(container: Container, provenance: dict[str, Any]) -> Dataset:
    columns = read_columns(container)
    rows = len(columns.rewards)
    synthetic = None
    if original := provenance.get("original"):
        synthetic = _read_synthetic(container, rows, original["rows"])
        split = _split_expanded(columns, original)
    else:
        split = split_rows(columns)
    metadata = _read_metadata(container)
    info_keys = _info_keys(container, rows)
    problems = columns.problems + split.problems
    if left_out := [
        key for key in container.arrays if key.startswith("infos/") and key not in (*info_keys, *PROVENANCE_KEYS)
    ]:
        problems.append(f"Not one plain value or array a row, and left out of any output: {', '.join(left_out)}.")
    named = (_text((metadata | dict(container.attributes)).get(key)) for key in _ENV_KEYS)
    return Dataset(
        observations=columns.observations,
        actions=columns.actions,
        rewards=columns.rewards,
        terminals=columns.terminals,
        timeouts=columns.timeouts,
        continues=split.continues,
        modelled=split.modelled,
        resets=split.resets,
        path=container.path,
        next_observations=columns.next_observations,
        synthetic=synthetic,
        env_id=provenance.get("env") or next(filter(None, named), None),
        episode_limit=provenance.get("episode_limit"),
        observation_keys=tuple(provenance.get("observation_keys") or ()),
        is_minari=container.is_minari,
        provenance=provenance,
        notes=(*columns.notes, *split.notes, *problems),
        problems=tuple(problems),
        info_keys=info_keys,
        metadata=metadata,
    )


def _read_synthetic(container: Container, rows: int, original_count: int) -> np.ndarray:
    marks = container.arrays.get("infos/synthetic")
    if marks is None or marks.shape != (rows,) or original_count > rows:
        raise BgtoolError(
            f"{container.path} was changed after bgtool expanded it: its rows no longer match 'infos/synthetic' and "
            "its 'bgtool' attribute. Expand again, or delete the attribute to read it as a plain file."
        )
    return read_flags(container, "infos/synthetic")


def _original_columns(source: Columns, original: dict[str, Any]) -> Columns:
    rows = slice(original["rows"])
    successors = source.next_observations if original["has_next_observations"] else None
    return Columns(
        source.observations[rows],
        source.actions[rows],
        source.rewards[rows],
        source.terminals[rows],
        source.timeouts[rows],
        None if successors is None else successors[rows],
    )


def _split_expanded(columns: Columns, original: dict[str, Any]) -> Split:
    """Split the original rows as their own file was split. Each added episode stands alone."""
    split = split_rows(_original_columns(columns, original))
    first_added = original["rows"]
    ends = columns.terminals | columns.timeouts
    return replace(
        split,
        continues=np.append(split.continues, ~ends[first_added:]),
        modelled=np.append(split.modelled, np.ones(len(ends) - first_added, bool)),
        resets=np.append(split.resets, first_added + np.flatnonzero(ends[first_added - 1 : -1])),
    )


def _is_plain(dtype: np.dtype) -> bool:
    return dtype.kind in "biufSU" or h5py.check_string_dtype(dtype) is not None


def _info_keys(container: Container, rows: int) -> tuple[str, ...]:
    return tuple(
        key
        for key, array in sorted(container.arrays.items())
        if key.startswith("infos/")
        and key not in PROVENANCE_KEYS
        and array.shape[:1] == (rows,)
        and _is_plain(array.dtype)
    )


def _read_metadata(container: Container) -> dict[str, Any]:
    """D4RL keeps `metadata/*` in datasets, and bgtool in attributes of the same names."""
    metadata = {key: value for key, value in container.attributes.items() if key.startswith("metadata/")}
    for key, array in container.arrays.items():
        if key.startswith("metadata/") and _is_plain(array.dtype):
            metadata[key] = container.read(key)[()]
    return {key: value if _text(value) is None else _text(value) for key, value in sorted(metadata.items())}


def _text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value) if isinstance(value, str) else None
