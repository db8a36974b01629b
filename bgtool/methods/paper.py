"""The paper's method: one branch after each recorded segment, with the denoiser's own states."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from bgtool.branches import outcomes
from bgtool.branches.candidates import Branches, Gate, Proposer
from bgtool.branches.denoising import Denoising, source_name
from bgtool.branches.operations import Operations
from bgtool.branches.replay import worth
from bgtool.config import BranchConfig, Config
from bgtool.data.dataset import Episodes
from bgtool.expansion import tails
from bgtool.expansion.plan import Order, Plan
from bgtool.expansion.starts import anywhere
from bgtool.methods import measuring
from bgtool.methods.method import Method
from bgtool.methods.verdict import Verdict
from bgtool.methods.workshop import Workshop
from bgtool.models.generator import Generator, new_denoiser, new_value
from bgtool.models.scales import Scales
from bgtool.models.steps import Steps
from bgtool.randomness import normal
from bgtool.training.experience import Experience


class Paper(Method):
    """Its constants are the settings in `config.METHODS`."""

    @classmethod
    def applies(cls, workshop: Workshop) -> bool:
        return workshop.config.method == "paper"

    @classmethod
    def networks(cls, scales: Scales, config: Config) -> Generator:
        return Generator(scales, value=new_value(scales, config, with_q=True), denoiser=new_denoiser(scales, config))

    @classmethod
    def fit(cls, workshop: Workshop) -> Self:
        config, experience, backends = workshop.config, workshop.experience, workshop.backends
        models = cls.networks(workshop.scales, config)
        workshop.train(workshop.value_job("value", models.value, config.value.steps), *workshop.denoiser_jobs(models))
        return cls(models, workshop.anchors, workshop.calibration, workshop.reward).calibrated(
            held_out_error=measuring.denoiser_error(models, experience, config, backends),
            delta_unit=measuring.delta_unit(models, experience, workshop.gamma, backends),
        )

    def proposer(self, config: BranchConfig, operations: Operations) -> Proposer:
        denoise, scales = Denoising(self.models, config, operations), self.models.scales
        value = operations.for_inference(self.models.value)

        def propose(segment: Steps, segment_q: Tensor, state: Tensor, keys: Tensor) -> tuple[Branches, Tensor]:
            steps = denoise(segment, segment_q, normal(keys, config.proposals * scales.horizon * scales.channels))
            steps.states[:, :, 0] = state[:, None]  # Where the segment's last step led is recorded.
            # The last state's successor is unknown, so it repeats.
            next_states = torch.cat([steps.states[:, :, 1:], steps.states[:, :, -1:]], 2)
            if self.reward:
                steps = Steps(*steps[:2], *outcomes.given(self.reward, steps.states, steps.actions, next_states)[:2])
            ending, last = steps.terminals.float(), steps.states[:, :, -1]
            rank = worth(value, self.calibration.gamma, steps.rewards, ending, last)
            return Branches(steps, next_states, torch.zeros_like(steps.rewards)), rank

        return propose

    def gates(self, config: BranchConfig, operations: Operations) -> list[Gate]:
        return []

    def kept_steps(self, config: BranchConfig) -> int:
        return self.models.scales.horizon

    def plan(self, experience: Experience, config: Config) -> Plan:
        limit = self.calibration.episode_limit
        length = min(config.denoiser.horizon, limit)
        prefix = min(config.denoiser.history, limit - length)
        rows = config.branches.rows or max(len(experience.dataset), prefix + length)
        order = Order("chains", length, min(config.branches.unique_rows, rows))
        return Plan(anywhere(experience, max(prefix - 1, 0)), prefix, (order,), rows, prefix + length < limit)

    def finish(
        self, experience: Experience, plan: Plan, grown: Sequence[Episodes], value: tails.Value
    ) -> tuple[Episodes, np.ndarray]:
        (episodes,) = grown
        if plan.estimates_tails:
            episodes = tails.by_recorded_ratio(episodes, value, experience.recorded_returns, experience.returns)
        return episodes, np.ones(len(episodes.starts))

    def verdict(self) -> Verdict:
        reason = (
            "The paper's method was asked for, so its branches are added untried. Their first steps err by "
            f"{self.calibration.held_out_error:.0%} of a typical one in the median, and last rows hold an estimate."
        )
        return Verdict("use", [reason])

    def proposer_name(self, config: Config) -> str:
        return source_name(config.branches)

    def idle_settings(self, config: Config) -> set[str]:
        return {"world", "fine_world", "actor", "value.refits", "branches.variants", "branches.support"}
