"""The estimated remaining return of an episode that stops short. It goes into the reward of its last, timeout row."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor

from bgtool.data.dataset import Episodes
from bgtool.data.windows import returns_to_go

Value = Callable[[np.ndarray], np.ndarray]


def _with_tails(episodes: Episodes, tails: np.ndarray) -> Episodes:
    rewards = episodes.rewards.copy()
    rewards[episodes.timeouts] += tails
    return replace(episodes, rewards=rewards)


def by_recorded_ratio(episodes: Episodes, value: Value, recorded: np.ndarray, discounted: Tensor) -> Episodes:
    """V, made undiscounted by the ratio of the two kinds of return in the data, and kept within the data's range."""
    typical = float(discounted.abs().mean())
    ratio = float(np.abs(recorded).mean()) / typical if typical else 1.0
    values = value(episodes.next_observations[episodes.timeouts])
    return _with_tails(episodes, np.clip(ratio * values, recorded.min(), recorded.max()))


def like_whole_chains(openings: Episodes, value: Value, chains: Episodes) -> Episodes:
    """What whole chains went on to earn from the same timestep, matched by their rank in V.

    Where no whole chain lasts longer than an opening, openings add nothing, and none is kept.
    """
    length = int(openings.lengths.max(initial=0))
    rows = chains.starts[chains.lengths > length] + length
    if len(rows) == 0:
        return openings.rows(slice(0))
    earned = returns_to_go(chains.rewards, chains.starts + chains.lengths)[rows]
    values = value(openings.next_observations[openings.timeouts])
    return _with_tails(openings, np.interp(values, np.sort(value(chains.observations[rows])), np.sort(earned)))
