"""What a proposer gives a link, and what a gate says of it."""

from typing import NamedTuple, Protocol

from torch import Tensor

from bgtool.models.steps import Steps


class Branches(NamedTuple):
    """Leading dimensions are (G, N) for candidates and (G,) for the chosen ones."""

    steps: Steps  # H steps
    next_states: Tensor  # (..., H, S)
    doubts: Tensor  # (..., H): how far the second world model disagrees

    def at(self, *index: Tensor) -> "Branches":
        return Branches(self.steps.at(*index), self.next_states[index], self.doubts[index])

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
        """Which candidates (G, N) fail, and what each loses in rank."""
