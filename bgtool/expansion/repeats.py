"""A stock loader has no weights, so episodes are repeated."""

import math
from collections.abc import Iterator

import numpy as np

from bgtool.data.dataset import Episodes
from bgtool.randomness import golden_places

ROWS_PER_PIECE = 1 << 18
MOST_REPEATS = 150


def sequence(lengths: np.ndarray, weights: np.ndarray, most_rows: int, exact: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which episodes to write, and the rows of each: all once, then repeats in proportion to `weights`.

    Unless the rows must be `exact`, episodes stay whole, and a few that have weight don't fill the whole file.
    Otherwise the last may lose rows from its start, which leaves every return-to-go true.
    """
    rows = most_rows
    if not exact:
        rows = min(max(MOST_REPEATS * lengths[weights > 0].sum(), lengths.sum()), rows)
    weights = weights if weights.any() else np.ones(len(weights))
    order, ends = np.arange(len(lengths)), np.cumsum(weights) / weights.sum()
    while (missing := rows - lengths[order].sum()) > 0:
        count = math.ceil(missing / np.average(lengths, weights=weights))
        places = golden_places(len(order), len(order) + count)
        order = np.append(order, np.searchsorted(ends[:-1], places, "right"))
    cut_ends = lengths[order].cumsum().clip(max=rows)
    sizes = np.diff(cut_ends, prepend=0)
    written = sizes > 0 if exact else sizes == lengths[order]
    return order[written], sizes[written]


def pieces(unique: Episodes, order: np.ndarray, sizes: np.ndarray) -> Iterator[Episodes]:
    """The last `sizes` rows of the episodes in `order`, a bounded number at a time."""
    ends, cuts = unique.starts + unique.lengths, np.flatnonzero(np.diff(np.cumsum(sizes) // ROWS_PER_PIECE)) + 1
    for some, their_sizes in zip(np.split(order, cuts), np.split(sizes, cuts), strict=True):
        yield unique.rows(np.arange(their_sizes.sum()) + np.repeat(ends[some] - np.cumsum(their_sizes), their_sizes))
