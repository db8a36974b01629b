"""Consecutive steps z = (s, a, r), as every model takes them."""

from typing import NamedTuple

from torch import Tensor


def until_terminal(terminals: Tensor) -> Tensor:
    """True up to the first terminal, that step included."""
    return terminals.cumsum(-1) == terminals


def take(column: Tensor, rows: Tensor) -> Tensor:
    """`column[rows]` for row numbers that aren't negative, at under half the cost."""
    return column.index_select(0, rows.flatten()).view(*rows.shape, *column.shape[1:])


class Steps(NamedTuple):
    states: Tensor  # (..., T, S)
    actions: Tensor  # (..., T, A)
    rewards: Tensor  # (..., T)
    terminals: Tensor  # (..., T) bool

    def at(self, *index: Tensor | slice | int | None) -> "Steps":
        return Steps(*(part[index] for part in self))

    def take(self, rows: Tensor) -> "Steps":
        return Steps(*(take(part, rows) for part in self))

    @property
    def alive(self) -> Tensor:
        return until_terminal(self.terminals)
