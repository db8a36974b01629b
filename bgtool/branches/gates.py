"""The tests that a link runs its candidates through."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bgtool.branches.candidates import Branches, Gate
from bgtool.branches.support import Support
from bgtool.models.value import ValueFunction


@dataclass(frozen=True)
class SupportGate:
    """States must lie near recorded ones. A branch is rejected `margin` radii beyond them, and pays before that."""

    support: Support
    margin: float
    cost: float  # for each radius, in units of V's precision
    value: ValueFunction
    name: str = "off_support"

    def __call__(self, branches: Branches) -> tuple[Tensor, Tensor]:
        states, judged = branches.next_states, branches.judged
        # Every step is tested in the slow columns, where a search is quick. Without any, it is in all.
        tested = [(states.shape[2] - 1) // 2, -1] if self.support.scales.waves else slice(None)
        excess = self.support.excess(states[:, :, tested]) * judged[..., tested]
        excess = torch.maximum(excess.amax(-1), (self.support.slow_excess(states) * judged).amax(-1))
        value, _ = self.value.value_and_spread(branches.steps.states[:, 0, 0])
        return excess > self.margin, self.cost * self.value.precision(value)[:, None] * excess


@dataclass(frozen=True)
class TrustGate:
    """The two world models must agree on every step of a branch, or on its mean step."""

    limit: float
    on_average: bool = False
    name: str = "untrusted"

    def __call__(self, branches: Branches) -> tuple[Tensor, float]:
        judged = branches.judged
        doubts = branches.doubts.masked_fill(~judged, 0)
        doubt = doubts.sum(-1) / judged.sum(-1).clamp_min(1) if self.on_average else doubts.amax(-1)
        return doubt > self.limit, 0.0


@dataclass(frozen=True)
class Opened:
    """A gate that still steers the choice, and rejects nothing."""

    gate: Gate

    @property
    def name(self) -> str:
        return self.gate.name

    def __call__(self, branches: Branches) -> tuple[Tensor, Tensor | float]:
        failed, penalty = self.gate(branches)
        return torch.zeros_like(failed), penalty
