"""The rules that size an expansion, weight its episodes and recommend a target return."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bgtool.branches.calibration import Calibration
from bgtool.config import Config
from bgtool.data.dataset import Dataset, Episodes

CHAIN_ROWS_PER_ORIGINAL = 3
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


def make_plan(config: Config, calibration: Calibration, original_rows: int, from_resets: bool) -> Plan:
    branches, limit = config.branches, calibration.episode_limit
    if branches.chained:
        # A reset is what evaluation starts from. Elsewhere a recorded step would only teach a step astray.
        prefix = int(from_resets and limit > 1)
        length = branches.length or max(round(limit * calibration.trust), config.denoiser.horizon)
        rows = round(CHAIN_ROWS_PER_ORIGINAL * original_rows * calibration.trust**2)
    else:
        length, rows = config.denoiser.horizon, original_rows
        prefix = min(config.denoiser.history, max(limit - length, 0))
    length = min(length, limit - prefix)
    rows = branches.rows or max(rows, prefix + length)
    unique, stops_short = min(branches.unique_rows, rows), prefix + length < limit
    # Where an episode may start anywhere, whole chains show too little of how to set off.
    opening = math.ceil(limit / OPENINGS_PER_LIMIT)
    wanted = branches.chained and not from_resets and not stops_short
    opening_rows = int(min(branches.openings * unique, unique / 2 / opening)) * opening if wanted else 0
    orders = Order("chains", length, unique - opening_rows), Order("openings", opening, opening_rows)
    return Plan(*orders, prefix, stops_short, rows)


def added_rows(plan: Plan, unique: Episodes, improving: np.ndarray, asked: bool) -> int:
    """Unless the user asked for a number, the share shrinks with the share of chains that beat the recorded return."""
    return plan.most_rows if asked else min(max(round(plan.most_rows * improving.mean()), len(unique)), plan.most_rows)


def with_repeats(unique: Episodes, improving: np.ndarray, rows: int) -> Iterator[Episodes]:
    """Exactly `rows` rows: each episode once, then the improving ones in turn.

    The last piece loses rows from its start, which leaves every return-to-go true.
    """
    repeated = unique.rows(np.repeat(improving, unique.lengths)) if improving.any() else unique
    if len(repeated) < ROWS_PER_PIECE:
        repeated = repeated.rows(np.tile(np.arange(len(repeated)), ROWS_PER_PIECE // len(repeated)))
    piece = unique
    while rows > 0:
        yield piece.rows(slice(max(len(piece) - rows, 0), None))
        rows -= len(piece)
        piece = repeated


def recommend(dataset: Dataset, added_returns: np.ndarray | None = None) -> tuple[float, float]:
    """A target return that the file shows how to reach, and the scale that brings its returns into [-1, 1]."""
    returns = dataset.episode_returns
    target = returns.max()
    if added_returns is not None:
        target = max(target, np.quantile(added_returns, TARGET_QUANTILE))
    largest = max(abs(target), np.abs(returns).max())
    return float(f"{target:.4g}"), float(f"{1 / largest:.2g}") if largest else 1.0
