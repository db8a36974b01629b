"""The denoiser's actions, and shifted copies of them, replayed in the world model."""

import math

from torch import Tensor

from bgtool.branches.candidates import Branches
from bgtool.branches.denoising import Denoising
from bgtool.branches.operations import Operations
from bgtool.branches.replay import complete
from bgtool.branches.sampler import LOWEST_FOR_ACTIONS
from bgtool.config import BranchConfig
from bgtool.methods.diffusion.constants import PROPOSALS_FOR_VARIANTS
from bgtool.methods.method import Method
from bgtool.models.steps import Steps
from bgtool.randomness import normal


class Variants:
    def __init__(self, method: Method, config: BranchConfig, operations: Operations) -> None:
        models, found, self.reward = method.models, method.calibration, method.reward
        self.models, self.gamma, self.shift_cost = operations.for_inference(models), found.gamma, config.shift_cost
        self.denoise = Denoising(models, config, operations, LOWEST_FOR_ACTIONS)
        self.spread = found.spread if config.spread is None else config.spread
        self.proposals, self.variants = config.proposals, config.variants
        if self.variants > 1 and self.spread == 0:  # Where variants can't be trusted, proposals stand in.
            self.proposals, self.variants = PROPOSALS_FOR_VARIANTS * config.proposals, 1

    def __call__(self, segment: Steps, segment_q: Tensor, state: Tensor, keys: Tensor) -> tuple[Branches, Tensor]:
        scales = self.models.scales
        shift_shape = self.proposals, self.variants, 1, scales.action_size
        sizes = [self.proposals * scales.horizon * scales.channels, math.prod(shift_shape)]
        noise, shifts = normal(keys, sum(sizes)).split(sizes, -1)
        proposed = self.denoise(segment, segment_q, noise).actions
        shifts = shifts.reshape(-1, *shift_shape) * self.spread
        shifts[:, :, 0] = 0
        actions = scales.clip_actions(proposed[:, :, None] + shifts * scales.action_std).flatten(1, 2)
        path = self.models.world.replay(state[:, None].expand(-1, actions.shape[1], -1), actions)
        branches, rank = complete(self.models, self.gamma, self.reward, path, actions)
        _, usual_error = self.models.value.value_and_spread(state)
        return branches, rank - self.shift_cost * usual_error[:, None] * shifts.square().mean(-1).flatten(1)
