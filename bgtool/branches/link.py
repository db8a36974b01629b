"""One link: propose branches for a batch of segments, run them through the gates, and choose one that passes."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bgtool.branches.calibration import Calibration
from bgtool.branches.candidates import Branches, Gate, Proposer
from bgtool.branches.filter import Candidates
from bgtool.branches.operations import Filter
from bgtool.config import BranchConfig
from bgtool.models.steps import Steps
from bgtool.models.value import ValueFunction
from bgtool.randomness import normal


class Link(NamedTuple):
    branch: Branches
    found: Tensor  # (G,) bool; where false the branch is a rejected one
    error: Tensor  # (G,): Eq. 12's, in units of δ
    least_error: Tensor  # (G,): the smallest among candidates that passed the other tests


@dataclass(frozen=True)
class Linker:
    propose: Proposer
    gates: Sequence[Gate]
    filter: Filter  # Eq. 12, fused with the choice
    value: ValueFunction
    calibration: Calibration
    config: BranchConfig
    keep: int  # steps of the chosen branch

    @torch.no_grad()
    def values(self, states: np.ndarray) -> np.ndarray:
        return self.value.value(torch.from_numpy(states).to(self.value.scales.state_mean.device)).cpu().numpy()

    @torch.no_grad()
    def link(
        self, segment: Steps, state: Tensor, keys: Tensor, wandering: Tensor | None = None
    ) -> tuple[Link, Counter[str]]:
        """Continue G segments from the `state` that each leads to. Also counts what became of the candidates.

        Where `wandering` (G,) is true, any passing candidate is taken, at random.
        """
        gamma, unit = self.calibration.gamma, self.calibration.delta_unit
        segment_q = self.value.q(segment.at(slice(None), -1), state, gamma)
        branches, rank = self.propose(segment, segment_q, state, keys)

        standing = rank.isfinite()
        tally = Counter(candidates=rank.numel(), not_finite=int((~standing).sum()))
        for gate in self.gates:
            failed, penalty = gate(branches)
            tally[gate.name] = int((standing & failed).sum())
            standing, rank = standing & ~failed, rank - penalty
        if wandering is not None:
            rank = torch.where(wandering[:, None], normal(~keys, rank.shape[1]), rank)
        rank = rank.masked_fill(~standing, -math.inf)

        steps, unfiltered = branches.steps, math.isinf(self.config.delta)
        delta = self.config.delta * unit if self.config.gated else math.inf
        q_values = torch.zeros_like(steps.rewards) if unfiltered else self.value.q(steps, branches.next_states, gamma)
        errors, best = self.filter(
            Candidates(segment_q, segment.rewards[:, -1].contiguous(), steps.rewards, q_values, steps.terminals, rank),
            gamma,
            delta,
        )
        tally["accepted"] = int((standing & (errors.abs() < delta)).sum())
        tally["td_filter"] = int(standing.sum()) - tally["accepted"]
        errors = torch.zeros_like(errors) if unfiltered else errors / unit
        chosen = torch.arange(len(best), device=best.device), best.clamp_min(0)
        least_error = errors.abs().masked_fill(~standing, math.inf).amin(-1)
        return Link(branches.at(*chosen), best >= 0, errors[chosen], least_error), tally
