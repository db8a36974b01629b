"""Rows on the training device, and windows of them that never cross a reset."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bgtool.data.dataset import Dataset
from bgtool.data.windows import ROWS_AT_ONCE, returns_to_go, steps_around
from bgtool.models.steps import Steps, take
from bgtool.randomness import golden_places

HELD_OUT_EVERY = 20
LONGEST_HELD_OUT_BLOCK = 256


class Experience:
    def __init__(self, dataset: Dataset, gamma: float, device: torch.device) -> None:
        def moved(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(device)

        self.dataset, self.device = dataset, device
        self.steps = Steps(*map(moved, (dataset.observations, dataset.actions, dataset.rewards, dataset.terminals)))
        self._behind, self._ahead = steps_around(dataset.continues)
        self._modelled, self._ends_in_terminal = dataset.modelled, _ends_in_terminal(dataset)
        # Whole blocks are held out, since neighbouring rows are near copies of each other.
        block = int(np.clip(len(dataset) // (5 * HELD_OUT_EVERY), 1, LONGEST_HELD_OUT_BLOCK))
        self._held_out = np.resize(np.arange(block * HELD_OUT_EVERY) // block == HELD_OUT_EVERY // 2, len(dataset))
        self.behind, self.ahead, self.modelled, self.held_out, self.timeouts = map(
            moved, (self._behind, self._ahead, self._modelled, self._held_out, dataset.timeouts)
        )
        self.returns = moved(returns_to_go(dataset.rewards, dataset.episode_ends, gamma))

    @cached_property
    def recorded_returns(self) -> np.ndarray:
        """Each row's undiscounted return-to-go."""
        return returns_to_go(self.dataset.rewards, self.dataset.episode_ends)

    def rows(self, ahead: int = 0, behind: int = 0, held_out: bool | None = None, or_terminal: bool = False) -> Tensor:
        """Modelled rows with that many rows around them; with `or_terminal`, a terminal may cut those ahead short."""
        wanted = self._ahead >= ahead
        if or_terminal:
            wanted |= self._ends_in_terminal
        wanted &= self._modelled
        if behind:
            wanted &= self._behind >= behind
        if held_out is not None and (part := wanted & (self._held_out == held_out)).any():
            wanted = part  # A tiny dataset can spare no rows.
        return torch.from_numpy(_places(wanted)).to(self.device)

    def early(self, rows: Tensor, steps: int) -> Tensor:
        """Those of the rows that come within so many steps of a reset, or all of them if none does."""
        soon = rows[self.behind[rows] < steps]
        return soon if len(soon) else rows

    def window(self, rows: Tensor, first: int, last: int) -> Steps:
        """Steps `first` to `last` relative to each row. Beyond its unbroken run, the run's end row repeats."""
        offsets = torch.arange(first, last + 1, device=self.device)
        behind, ahead = (take(reach, rows[:, None]).long() for reach in (self.behind, self.ahead))
        return self.steps.take(rows[:, None] + offsets.clamp(-behind, ahead))


def _places(mask: np.ndarray) -> np.ndarray:
    """`flatnonzero` as int32, without an int64 copy of it all."""
    places, filled = np.empty(np.count_nonzero(mask), np.int32), 0
    for start in range(0, len(mask), ROWS_AT_ONCE):
        found = np.flatnonzero(mask[start : start + ROWS_AT_ONCE])
        places[filled : filled + len(found)] = found + start
        filled += len(found)
    return places


def _ends_in_terminal(dataset: Dataset) -> np.ndarray:
    run_ends = np.flatnonzero(~dataset.continues)
    return np.repeat(dataset.terminals[run_ends], np.diff(run_ends, prepend=-1))


def draw(pool: Tensor, count: int) -> Tensor:
    return pool.index_select(0, torch.randint(len(pool), (count,), device=pool.device)).long()


def evenly(pool: Tensor, most: int) -> Tensor:
    """At most `most` of the pool, spread over all of it."""
    if len(pool) <= most:
        return pool.long()
    places = torch.from_numpy(golden_places(0, most)).to(pool.device)
    return pool[(places * len(pool)).long()].long()
