"""The rules that size an expansion, weight its episodes and recommend a target return."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bgtool.branches.calibration import Calibration
from bgtool.config import Config
from bgtool.data.dataset import Dataset, Episodes
from bgtool.randomness import golden_places

CHAIN_ROWS_PER_ORIGINAL = 3
LEAST_SHARE = 0.02
OPENINGS_PER_LIMIT = 6
TARGET_QUANTILE = 0.9
ROWS_PER_PIECE = 1 << 18


class Order(NamedTuple):
    name: str
    length: int  # generated steps in an episode, unless it terminates
    rows: int  # unique ones


@dataclass(frozen=True)
class Plan:
    chains: Order
    openings: Order  # short chains from many more starts
    prefix: int  # recorded steps before the generated ones
    stops_short: bool  # whether the chains end before the episode limit
    most_rows: int


def make_plan(config: Config, calibration: Calibration, original_rows: int, from_resets: bool, by_actor: bool) -> Plan:
    branches, limit = config.branches, calibration.episode_limit
    if branches.chained:
        # A reset is what evaluation starts from. Elsewhere a recorded step would only teach a step astray.
        prefix = int(from_resets and calibration.is_trusted and limit > 1)
        length = branches.length or max(round(limit * calibration.trust), config.denoiser.horizon)
        rows = round(original_rows * max(CHAIN_ROWS_PER_ORIGINAL * calibration.trust**4, LEAST_SHARE))
    else:
        length, rows = config.denoiser.horizon, original_rows
        prefix = min(config.denoiser.history, max(limit - length, 0))
    length = min(length, limit - prefix)
    rows = branches.rows or max(rows, prefix + length)
    unique, stops_short = min(branches.unique_rows, rows), prefix + length < limit
    # Where an episode may start anywhere, whole chains show too little of how to set off. And where an actor's
    # first steps look like the recorded ones, they must outnumber those, or a DT goes the recorded way.
    opening = math.ceil(limit / OPENINGS_PER_LIMIT)
    wanted = branches.chained and (by_actor or not from_resets) and not stops_short
    opening_rows = int(min(branches.openings * unique, unique / 2 / opening)) * opening if wanted else 0
    orders = Order("chains", length, unique - opening_rows), Order("openings", opening, opening_rows)
    return Plan(*orders, prefix, stops_short, rows)


def sequence(lengths: np.ndarray, weights: np.ndarray, plan: Plan, exact: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which episodes to write, and the rows of each: all once, then repeats in proportion to `weights`.

    Unless the rows must be `exact`, episodes stay whole, and those without weight forfeit their share. Otherwise
    the last may lose rows from its start, which leaves every return-to-go true.
    """
    rows = plan.most_rows
    if not exact:
        rows = min(max(round(rows * np.average(weights > 0, weights=lengths)), lengths.sum()), rows)
    weights = weights if weights.any() else np.ones(len(weights))
    order, ends = np.arange(len(lengths)), np.cumsum(weights) / weights.sum()
    while (missing := rows - lengths[order].sum()) > 0:
        count = math.ceil(missing / np.average(lengths, weights=weights))
        places = golden_places(len(order), len(order) + count)
        order = np.append(order, np.searchsorted(ends[:-1], places, "right"))
    sizes = np.diff(np.minimum(np.cumsum(lengths[order]), rows), prepend=0)
    written = sizes > 0 if exact else sizes == lengths[order]
    return order[written], sizes[written]


def pieces(unique: Episodes, order: np.ndarray, sizes: np.ndarray) -> Iterator[Episodes]:
    """The last `sizes` rows of the episodes in `order`, a bounded number at a time."""
    ends, cuts = unique.starts + unique.lengths, np.flatnonzero(np.diff(np.cumsum(sizes) // ROWS_PER_PIECE)) + 1
    for some, their_sizes in zip(np.split(order, cuts), np.split(sizes, cuts), strict=True):
        yield unique.rows(np.arange(their_sizes.sum()) + np.repeat(ends[some] - np.cumsum(their_sizes), their_sizes))


def recommend(dataset: Dataset, added_returns: np.ndarray | None = None) -> tuple[float, float]:
    """A target return that the file shows how to reach, and the scale that brings its returns into [-1, 1]."""
    returns = dataset.episode_returns
    target = returns.max()
    if added_returns is not None:
        target = max(target, np.quantile(added_returns, TARGET_QUANTILE))
    largest = max(abs(target), np.abs(returns).max())
    return float(f"{target:.4g}"), float(f"{1 / largest:.2g}") if largest else 1.0
