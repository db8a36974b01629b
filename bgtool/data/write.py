"""Write collected and expanded datasets as files in D4RL's layout."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bgtool import console
from bgtool.data.dataset import Dataset, Episodes
from bgtool.data.extras import extra_blocks, open_extras
from bgtool.data.limits import row_blocks
from bgtool.data.provenance import ATTRIBUTE, PROVENANCE_KEYS, encode_provenance
from bgtool.data.sink import Sink, create_arrays
from bgtool.errors import BgtoolError

D4RL_KEYS = ("observations", "next_observations", "actions", "rewards", "terminals", "timeouts")
# Small batches of episodes are joined up to this many rows, since each HDF5 write has a fixed cost.
_ROWS_PER_WRITE = 1 << 16


def write_dataset(path: Path, arrays: Mapping[str, np.ndarray], provenance: dict[str, Any]) -> None:
    """Write per-row arrays as they are."""
    with create_arrays(Path(path), len(arrays["rewards"])) as sink:
        sink.set_attributes({ATTRIBUTE: encode_provenance(provenance)})
        sink.append(arrays)


def write_copy(path: Path, dataset: Dataset) -> None:
    """Write any dataset, with no rows added, in the layout that every loader takes."""
    with create_arrays(path, len(dataset)) as sink:
        _write_rows(sink, dataset, dataset.provenance)
        _copy_extras(sink, dataset, dataset.info_keys + (PROVENANCE_KEYS if dataset.synthetic is not None else ()), 0)


def write_expanded(
    path: Path, dataset: Dataset, added: Iterable[Episodes], added_rows: int, provenance: dict[str, Any]
) -> None:
    """Write the dataset's rows and then the added episodes, which hold `added_rows` rows in all."""
    if dataset.synthetic is not None:
        raise BgtoolError(f"{dataset.path} is already expanded. Expand its original rows instead.")
    original = {
        "rows": len(dataset),
        "name": dataset.path.name,
        "has_next_observations": dataset.next_observations is not None,
        "is_minari": dataset.is_minari,
        "env": dataset.env_id,
        "episode_limit": dataset.episode_limit,
        "provenance": dataset.provenance,
    }
    with create_arrays(Path(path), len(dataset) + added_rows) as sink:
        _write_rows(sink, dataset, {**provenance, "original": original})
        _copy_extras(sink, dataset, dataset.info_keys, added_rows)
        for rows in row_blocks(dataset.rewards.shape):
            numbers = np.arange(rows.start, rows.stop)
            sink.append(_provenance_columns(np.zeros(len(numbers)), numbers, np.zeros(len(numbers))))
        for episodes in _joined(added):
            _check_added(episodes, provenance.get("episode_limit"))
            sink.append({key: getattr(episodes, key) for key in D4RL_KEYS})
            sink.append(_provenance_columns(episodes.synthetic, episodes.source_row, episodes.filter_error))


def d4rl_columns(dataset: Dataset, rows: slice) -> dict[str, np.ndarray]:
    """The six keys for these rows. Where a successor is unknown, the next observation repeats the row's own."""
    if dataset.next_observations is None:
        following = np.arange(rows.start, rows.stop) + dataset.continues[rows]
        successors = dataset.observations[following]
    else:
        successors = dataset.next_observations[rows]
    return {key: successors if key == "next_observations" else getattr(dataset, key)[rows] for key in D4RL_KEYS}


def describe(dataset: Dataset) -> dict[str, Any]:
    """What a dataset hands on to the provenance of any file made from it."""
    known = {"env": dataset.env_id, "episode_limit": dataset.episode_limit, "minari": dataset.provenance.get("minari")}
    known["observation_keys"] = list(dataset.observation_keys)
    known["aligned"] = dataset.reading.alignment is not None or dataset.stored_rows is not None
    return {key: value for key, value in known.items() if value}


def _write_rows(sink: Sink, dataset: Dataset, provenance: dict[str, Any]) -> None:
    sink.set_attributes({ATTRIBUTE: encode_provenance(describe(dataset) | provenance), **dataset.metadata})
    for rows in row_blocks(dataset.observations.shape):
        sink.append(d4rl_columns(dataset, rows))


def _copy_extras(sink: Sink, dataset: Dataset, keys: tuple[str, ...], added_rows: int) -> None:
    if not keys:
        return
    with open_extras(dataset) as source:
        for key in keys:
            for values in extra_blocks(source, dataset, key):
                sink.append({key: values})
            row_shape, filler = values.shape[1:], "" if values.dtype.kind in "SUO" else 0
            for rows in row_blocks((added_rows, *row_shape)):
                sink.append({key: np.full((rows.stop - rows.start, *row_shape), filler, values.dtype)})
    if added_rows:
        console.note(f"Kept from the input, with a filler of 0 (or empty text) on added rows: {', '.join(keys)}.")


def _provenance_columns(synthetic: np.ndarray, source_row: np.ndarray, error: np.ndarray) -> dict[str, np.ndarray]:
    columns = synthetic.astype(bool), source_row.astype(np.int64), error.astype(np.float32)
    return dict(zip(PROVENANCE_KEYS, columns, strict=True))


def _joined(added: Iterable[Episodes]) -> Iterator[Episodes]:
    waiting: list[Episodes] = []
    rows = 0
    for episodes in filter(len, added):
        if not (episodes.terminals[-1] or episodes.timeouts[-1]):
            raise ValueError("An added episode ends without a flag")
        waiting.append(episodes)
        rows += len(episodes)
        if rows >= _ROWS_PER_WRITE:
            yield Episodes.joined(waiting)
            waiting, rows = [], 0
    if waiting:
        yield Episodes.joined(waiting)


def _check_added(episodes: Episodes, episode_limit: int | None) -> None:
    if (episodes.terminals & episodes.timeouts).any():
        raise ValueError("An added row has both flags")
    longest = np.diff(np.flatnonzero(episodes.terminals | episodes.timeouts), prepend=-1).max()
    if episode_limit is not None and longest > episode_limit:
        raise ValueError(f"An added episode has {longest} rows, and the limit is {episode_limit}")
    for key in ("observations", "next_observations", "actions", "rewards"):
        if not np.isfinite(getattr(episodes, key)).all():
            raise ValueError(f"Added {key} are not finite")
