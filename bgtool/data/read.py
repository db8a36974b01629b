"""From any source to a checked Dataset."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from bgtool.data.alignment import aligned
from bgtool.data.columns import Columns, read_columns, read_flags
from bgtool.data.containers import Container, is_plain
from bgtool.data.dataset import Alignment, Dataset, Reading
from bgtool.data.ends import can_be_cut, with_true_ends
from bgtool.data.extras import find_extras
from bgtool.data.keys import find_keys
from bgtool.data.layouts import flattened, from_memory
from bgtool.data.problems import find_problems
from bgtool.data.provenance import read_provenance
from bgtool.data.sources import Source, locate, open_source
from bgtool.data.split import Split, same_rows, split_rows
from bgtool.data.successors import without_foreign_successors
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


def read_dataset(source: Source, reading: Reading | None = None, needs_rewards: bool = True) -> Dataset:
    """Read a file, a folder, a local Minari id or arrays in memory. Without `needs_rewards`, all rewards are 0."""
    reading = reading or Reading()
    if reading.alignment not in (None, *get_args(Alignment)):
        raise BgtoolError(f"There is no alignment {reading.alignment!r}. Choose 'aligned' or 'late'.")
    if isinstance(source, Mapping | list | tuple):
        container = from_memory(source)
        return replace(_from_container(flattened(container), reading, needs_rewards), in_memory=container)
    if not isinstance(source, str | os.PathLike):
        raise BgtoolError(f"Data must be a path or a dict of arrays, not {type(source).__name__}.")
    with open_source(locate(source)) as container:
        return _from_container(container, reading, needs_rewards)


def read_by_first_rules(path: Path) -> Dataset:
    """The dataset that a run with no stored reading took this source for: every key at its word, nothing mended."""
    with open_source(path) as container:
        return _from_container(container, Reading(), True, first_rules=True)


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


def _from_container(container: Container, reading: Reading, needs_rewards: bool, first_rules: bool = False) -> Dataset:
    provenance = read_provenance(container)
    original = provenance.get("original")
    columns = read_columns(container, needs_rewards, literal=first_rules or bool(original))
    extras = find_extras(
        container, {*columns.keys, find_keys(container.arrays).get("rewards", "")}, len(columns.rewards)
    )
    synthetic, lacks_timeouts = None, False
    if original:  # Its rows were mended before they were written.
        synthetic = _read_synthetic(container, len(columns.rewards), original["rows"])
        split, reading = _split_expanded(columns, original, first_rules), Reading()
    elif first_rules:
        split = split_rows(columns, first_rules)
    else:
        lacks_timeouts = container.ends is None and can_be_cut(columns)
        reading = Reading(reading.alignment, reading.episode_limit if lacks_timeouts else None)
        settled = "aligned" if provenance.get("aligned") else None
        columns, split = _mended(columns, reading.alignment or settled, reading.episode_limit)
    metadata = _read_metadata(container)
    named = (_text((metadata | dict(container.attributes)).get(key)) for key in _ENV_KEYS)
    dataset = Dataset(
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
        observation_keys=tuple(provenance.get("observation_keys") or container.observation_keys),
        is_minari=container.is_minari,
        provenance=provenance,
        info_keys=extras.keys,
        metadata=metadata,
        reading=reading,
        lacks_timeouts=lacks_timeouts,
        stored_rows=columns.stored_rows,
    )
    problems = (*columns.problems, *split.problems, *extras.problems, *find_problems(dataset, needs_rewards))
    return replace(dataset, notes=(*columns.notes, *split.notes, *extras.notes, *problems), problems=problems)


def _mended(columns: Columns, alignment: str | None, episode_limit: int | None) -> tuple[Columns, Split]:
    """The rows as they were meant. They are split anew after each change, just as a file of them would be."""
    split = split_rows(columns)
    for mend in (
        partial(aligned, asked=alignment),
        partial(with_true_ends, episode_limit=episode_limit),
        without_foreign_successors,
    ):
        if (mended := mend(columns, split)) is not columns:
            columns, split = mended, split_rows(mended)
    return columns, split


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


def _split_expanded(columns: Columns, original: dict[str, Any], first_rules: bool) -> Split:
    """Split the original rows as their own file was split. Each added episode stands alone."""
    split = split_rows(_original_columns(columns, original), first_rules)
    first_added = original["rows"]
    ends = columns.terminals | columns.timeouts
    return replace(
        split,
        continues=np.append(split.continues, ~ends[first_added:]),
        modelled=np.append(split.modelled, np.ones(len(ends) - first_added, bool)),
        resets=np.append(split.resets, first_added + np.flatnonzero(ends[first_added - 1 : -1])),
    )


def _read_metadata(container: Container) -> dict[str, Any]:
    """D4RL keeps `metadata/*` in datasets, and bgtool in attributes of the same names."""
    metadata = {key: value for key, value in container.attributes.items() if key.startswith("metadata/")}
    for key, array in container.arrays.items():
        if key.startswith("metadata/") and is_plain(array.dtype):
            metadata[key] = container.read(key)[()]
    return {key: value if _text(value) is None else _text(value) for key, value in sorted(metadata.items())}


def _text(value: Any) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value) if isinstance(value, str) else None
