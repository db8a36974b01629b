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


def make_plan(config: Config, calibration: Calibration, original_rows: int, from_resets: bool) -> Plan:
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
    # Where an episode may start anywhere, whole chains show too little of how to set off.
    opening = math.ceil(limit / OPENINGS_PER_LIMIT)
    wanted = branches.chained and not from_resets and not stops_short
    opening_rows = int(min(branches.openings * unique, unique / 2 / opening)) * opening if wanted else 0
    orders = Order("chains", length, unique - opening_rows), Order("openings", opening, opening_rows)
    return Plan(*orders, prefix, stops_short, rows)


def _repeated(unique: Episodes, improving: np.ndarray) -> Episodes:
    return unique.rows(np.repeat(improving, unique.lengths)) if improving.any() else unique


def added_rows(plan: Plan, unique: Episodes, improving: np.ndarray, asked: bool) -> int:
    """The number asked for. Otherwise whole episodes, the fewer the fewer chains beat the recorded return."""
    if asked:
        return plan.most_rows
    if len(unique) >= plan.most_rows:
        return _whole_rows(unique, plan.most_rows) or plan.most_rows
    repeated = _repeated(unique, improving)
    room = max(round(plan.most_rows * improving.mean()) - len(unique), 0)
    return len(unique) + room - room % len(repeated) + _whole_rows(repeated, room % len(repeated))


def _whole_rows(episodes: Episodes, most: int) -> int:
    bounds = np.append(episodes.starts, len(episodes))
    return int(bounds[bounds <= most][-1])


def with_repeats(unique: Episodes, improving: np.ndarray, rows: int) -> Iterator[Episodes]:
    """Exactly `rows` rows: each episode once, then the improving ones in turn.

    If the last doesn't fit it loses rows from its start, which leaves every return-to-go true.
    """
    repeated = _repeated(unique, improving)
    repeated = Episodes.joined([repeated] * math.ceil(ROWS_PER_PIECE / len(repeated)))
    piece = unique
    while rows >= len(piece):
        yield piece
        rows, piece = rows - len(piece), repeated
    whole = _whole_rows(piece, rows)
    end = whole + int(piece.lengths[piece.starts == whole][0])
    yield piece.rows(np.r_[:whole, end - (rows - whole) : end])


def recommend(dataset: Dataset, added_returns: np.ndarray | None = None) -> tuple[float, float]:
    """A target return that the file shows how to reach, and the scale that brings its returns into [-1, 1]."""
    returns = dataset.episode_returns
    target = returns.max()
    if added_returns is not None:
        target = max(target, np.quantile(added_returns, TARGET_QUANTILE))
    largest = max(abs(target), np.abs(returns).max())
    return float(f"{target:.4g}"), float(f"{1 / largest:.2g}") if largest else 1.0
