"""One link: propose branches for a batch of segments, run them through the gates, and choose one that passes."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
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

# A segment's candidates are tested down to each of these places in turn, and then the rest, until none can win.
# On a GPU a round costs more than the rows in it.
ROUNDS = {"cpu": (2, 8), "cuda": ()}
FILLING_ROUNDS = {"cpu": (1,), "cuda": ()}  # where candidates are made only as they are tested


class Link(NamedTuple):
    branch: Branches
    found: Tensor  # (G,) bool; where false the branch is a rejected one
    error: Tensor  # (G,): Eq. 12's, in units of δ
    least_error: Tensor  # (G,): where none was found, the smallest among candidates that passed the gates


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
        """Continue G segments from the `state` that each leads to. Also counts the candidates that were judged.

        The choice is the one that testing them all would give. Where `wandering` (G,) is true, any passing candidate
        is taken, at random.
        """
        gamma, unit = self.calibration.gamma, self.calibration.delta_unit
        segment_q = self.value.q(segment.at(slice(None), -1), state, gamma)
        branches, rank = self.propose(segment, segment_q, state, keys)

        finite = rank.isfinite()
        wandering = torch.zeros_like(finite[:, 0]) if wandering is None else wandering
        rank = torch.where(wandering[:, None], normal(~keys, rank.shape[1]), rank).masked_fill(~finite, -math.inf)
        places = rank.argsort(descending=True, stable=True).argsort()

        steps, unfiltered = branches.steps, math.isinf(self.config.delta)
        delta = self.config.delta * unit if self.config.gated else math.inf
        # The filter sees a candidate once it has passed the gates.
        q_values, standing = torch.zeros_like(steps.rewards), torch.full_like(rank, -math.inf)
        passed = Candidates(segment_q, segment.rewards[:, -1], steps.rewards, q_values, steps.terminals, standing)
        errors, best = torch.zeros_like(rank), torch.full_like(keys, -1)
        tally = Counter(not_finite=int((~finite).sum()))
        rounds = (FILLING_ROUNDS if branches.fill else ROUNDS)[rank.device.type]
        for first, last in pairwise((0, *rounds, rank.shape[1])):
            bar = standing.gather(1, best.clamp_min(0)[:, None]).masked_fill(best[:, None] < 0, -math.inf)
            hopeful = (places >= first) & (places < last) & (rank > bar)
            if not hopeful.any():
                break
            index, left = self._through_gates(branches, hopeful, rank, bar[:, 0], wandering, tally)
            standing[index] = left
            if len(left) and not unfiltered:
                q_values[index] = self.value.q(steps.at(*index), branches.next_states[index], gamma)
            errors, best = self.filter(passed, gamma, delta)

        filtered = standing > -math.inf
        tally["accepted"] = int((filtered & (errors.abs() < delta)).sum())
        tally["td_filter"] = int(filtered.sum()) - tally["accepted"]
        tally["candidates"] = tally.total()
        errors = torch.zeros_like(errors) if unfiltered else errors / unit
        chosen = torch.arange(len(best), device=best.device), best.clamp_min(0)
        least_error = errors.abs().masked_fill(~filtered, math.inf).amin(-1)
        return Link(branches.at(*chosen), best >= 0, errors[chosen], least_error), tally

    def _through_gates(
        self, branches: Branches, hopeful: Tensor, rank: Tensor, bar: Tensor, wandering: Tensor, tally: Counter[str]
    ) -> tuple[tuple[Tensor, Tensor], Tensor]:
        """Which of the `hopeful` (G, N) pass every gate and still rank above their segment's `bar`, and that rank."""
        rows, columns = hopeful.nonzero().unbind(1)
        if branches.fill:
            finite = branches.fill(rows, columns)
            tally["not_finite"] += int((~finite).sum())
            rows, columns = rows[finite], columns[finite]
        rank = rank[rows, columns]
        for gate in self.gates:
            if len(rows) == 0:
                break
            failed, penalty = gate(branches.at(rows[:, None], columns[:, None]))
            tally[gate.name] += int(failed.sum())
            rank = torch.where(wandering[rows], rank, (rank[:, None] - penalty)[:, 0])
            (kept,) = (~failed[:, 0] & (rank > bar[rows])).nonzero().unbind(1)
            rows, columns, rank = rows[kept], columns[kept], rank[kept]
        return (rows, columns), rank
