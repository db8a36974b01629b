"""The denoiser as a policy: it is asked for a high advantage, and asked again after every few steps."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from bgtool.branches.candidates import Branches, Proposer
from bgtool.branches.operations import Operations
from bgtool.branches.replay import complete
from bgtool.config import BranchConfig, Config
from bgtool.data.windows import ROWS_AT_ONCE
from bgtool.methods.diffusion.refit import refit
from bgtool.methods.steered import constants
from bgtool.methods.steered.method import Steered
from bgtool.methods.workshop import Workshop
from bgtool.models.generator import Generator
from bgtool.models.scales import Scales
from bgtool.models.steps import Steps
from bgtool.training.backup import backup
from bgtool.training.experience import evenly


class ClosedLoop(Steered):
    name = "closed-loop"

    @classmethod
    def sizes(cls, scales: Scales) -> tuple[int, int]:
        return min(constants.LOOP_STEPS, scales.horizon), 1

    @classmethod
    @torch.no_grad()
    def lessons(cls, workshop: Workshop, models: Generator) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The aim is the rank of the advantage over H steps, so that a high one means the same on any data."""
        experience, value = workshop.experience, workshop.backends.for_inference(models.value)
        pool = experience.rows(ahead=models.denoiser.horizon, or_terminal=True)
        pool = evenly(pool, constants.RATED_WINDOWS).unique()

        def advantages(rows: Tensor) -> Tensor:
            window = backup(experience, rows, models.scales.horizon, workshop.gamma)
            expected, usual_error = value.value_and_spread(window.states)
            return (window.earned + window.discount * value.value(window.later_states) - expected) / usual_error

        ranks = torch.zeros_like(experience.returns)
        order = torch.cat([advantages(rows) for rows in pool.split(ROWS_AT_ONCE)]).argsort(stable=True)
        ranks[pool[order]] = torch.linspace(0, 1, len(pool), device=pool.device)
        return pool, lambda rows: _as_aim(ranks[rows])

    @classmethod
    def fit(cls, workshop: Workshop) -> Self:
        method = cls.trained(workshop)
        for number in range(1, workshop.config.value.refits + 1):
            refit(method, workshop, number)
        return method._with_own_units(workshop).tried(workshop)

    def proposer(self, config: BranchConfig, operations: Operations) -> Proposer:
        models, sample = operations.for_inference(self.models), self.sampler(config, operations)
        count = constants.CANDIDATES * config.proposals

        def propose(segment: Steps, segment_q: Tensor, state: Tensor, keys: Tensor) -> tuple[Branches, Tensor]:
            actions = sample(state, _as_aim(torch.full_like(segment_q, constants.ASKED_RANK)), keys, count)
            path = models.world.replay(state[:, None].expand(-1, count, -1), actions)
            return complete(models, self.calibration.gamma, self.reward, path, actions)

        return propose

    def kept_steps(self, config: BranchConfig) -> int:
        return min(config.keep_steps, self.models.denoiser.horizon)

    def proposer_name(self, config: Config) -> str:
        return "denoiser in closed loop"


def _as_aim(ranks: Tensor) -> Tensor:
    """With a mean of 0 and a deviation of 1."""
    return (ranks[:, None] - 0.5) * 12**0.5
