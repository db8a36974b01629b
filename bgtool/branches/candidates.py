"""What a proposer gives a link, and what a gate says of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from torch import Tensor

from bgtool.models.steps import Steps


@dataclass(frozen=True)
class Branches:
    """Leading dimensions are (G, N) for candidates and (G,) for the chosen ones."""

    steps: Steps  # H steps
    next_states: Tensor  # (..., H, S)
    witness: Tensor | Callable[[Steps, Tensor], Tensor]  # the doubts, or a function of the other two that gives them
    # With this, candidates are blank until it is given their rows and columns. It says which came out finite.
    fill: Callable[[Tensor, Tensor], Tensor] | None = None

    @cached_property
    def doubts(self) -> Tensor:
        """(..., H): how far the second world model disagrees. Most candidates are never asked."""
        return self.witness if isinstance(self.witness, Tensor) else self.witness(self.steps, self.next_states)

    def at(self, *index: Tensor) -> "Branches":
        witness = self.witness[index] if isinstance(self.witness, Tensor) else self.witness
        return Branches(self.steps.at(*index), self.next_states[index], witness)

    @property
    def judged(self) -> Tensor:
        """A terminal's successor is never recorded, so nothing from there on can be judged."""
        return self.steps.alive & ~self.steps.terminals


class Proposer(Protocol):
    def __call__(self, segment: Steps, segment_q: Tensor, state: Tensor, keys: Tensor) -> tuple[Branches, Tensor]:
        """Candidates that continue G segments from the `state` that each leads to, and their rank (G, N)."""


class Gate(Protocol):
    @property
    def name(self) -> str:
        """Under which its rejections are counted."""

    def __call__(self, branches: Branches) -> tuple[Tensor, Tensor | float]:
        """Which candidates (G, N) fail, and what each loses in rank, which is never negative.

        A link shows it only those that could still win, in any arrangement, so it judges each by itself.
        """
