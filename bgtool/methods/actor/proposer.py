"""The actor's action at each state, with noise as in the data."""

import torch
from torch import Tensor

from bgtool.branches.candidates import Branches
from bgtool.branches.operations import Operations
from bgtool.branches.replay import complete, witnessed
from bgtool.config import BranchConfig
from bgtool.methods.actor.constants import CANDIDATES
from bgtool.methods.method import Method
from bgtool.models.steps import Steps
from bgtool.randomness import normal


class NoisyRollouts:
    """Ranked at random, since the actor has done the planning and the luckiest noise would teach no recovery.

    So none needs rolling out until a link asks for it, and most links take their first.
    """

    def __init__(self, method: Method, config: BranchConfig, operations: Operations) -> None:
        self.models, self.gamma = operations.for_inference(method.models), method.calibration.gamma
        self.reward, self.count, self.noise = method.reward, CANDIDATES * config.proposals, config.actor_noise

    def __call__(self, segment: Steps, segment_q: Tensor, state: Tensor, keys: Tensor) -> tuple[Branches, Tensor]:
        scales = self.models.scales
        shape = len(keys), self.count, scales.horizon
        noise = normal(keys, scales.horizon * self.count * scales.action_size)
        noise = noise.view(len(keys), scales.horizon, self.count, -1).transpose(1, 2)
        steps = Steps(*(part.new_zeros(*shape, *part.shape[2:]) for part in segment))
        next_states = torch.zeros_like(steps.states)

        def fill(rows: Tensor, columns: Tensor) -> Tensor:
            made, worths = self._rolled_out(state[rows, None], noise[rows, columns, None])
            for blank, part in zip((*steps, next_states), (*made.steps, made.next_states), strict=True):
                blank[rows, columns] = part[:, 0]
            return worths[:, 0].isfinite()

        return Branches(steps, next_states, witnessed(self.models), fill), normal(~keys, self.count)

    def _rolled_out(self, state: Tensor, noise: Tensor) -> tuple[Branches, Tensor]:
        models, states, actions = self.models, [state], []
        for error in (noise * models.actor.noise * self.noise).unbind(2):
            actions.append(models.scales.clip_actions(models.actor(states[-1]) + error))
            states.append(models.world.advance(states[-1], actions[-1]))
        return complete(models, self.gamma, self.reward, torch.stack(states, 2), torch.stack(actions, 2))
