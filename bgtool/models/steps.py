"""Consecutive steps z = (s, a, r), as every model takes them."""

from typing import NamedTuple

from torch import Tensor


def until_terminal(terminals: Tensor) -> Tensor:
    """True up to the first terminal, that step included."""
    return terminals.cumsum(-1) == terminals


class Steps(NamedTuple):
    states: Tensor  # (..., T, S)
    actions: Tensor  # (..., T, A)
    rewards: Tensor  # (..., T)
    terminals: Tensor  # (..., T) bool

    def at(self, *index: Tensor | slice | int | None) -> "Steps":
        return Steps(*(part[index] for part in self))

    @property
    def alive(self) -> Tensor:
        return until_terminal(self.terminals)
