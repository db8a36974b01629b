"""The world model: next state, reward and termination from a state and an action."""

from itertools import accumulate

import torch
from torch import Tensor, nn

from bgtool.models.mlp import Mlp
from bgtool.models.scales import Scales

OUTCOME_WIDTH = 64


class WorldModel(nn.Module):
    """A linear map, fitted in closed form, takes what it can of the dynamics; a network takes the rest."""

    linear: Tensor

    def __init__(self, scales: Scales, width: int, depth: int, norm: bool = False) -> None:
        super().__init__()
        self.scales = scales
        inputs = scales.feature_size + scales.action_size
        self.register_buffer("linear", torch.zeros(inputs, scales.state_size))
        self.dynamics = Mlp(inputs, scales.state_size, width, depth, scales.waves, norm)
        self.outcomes = Mlp(inputs, 3, OUTCOME_WIDTH, 2, scales.waves)
        nn.init.zeros_(self.dynamics.head.weight)
        nn.init.zeros_(self.dynamics.head.bias)

    def scaled_change(self, features: Tensor) -> Tensor:
        return (self.dynamics(features) + features @ self.linear) * self.scales.moving

    def outcome(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The reward (..., 2) if the episode goes on and if it terminates, and the logit of termination."""
        outputs = self.outcomes(features)
        return self.scales.reward_mean + outputs[..., :2] * self.scales.reward_std, outputs[..., 2]

    def step(self, state: Tensor, action: Tensor) -> Tensor:
        return torch.addcmul(state, self.scaled_change(self.scales.features(state, action)), self.scales.change_std[0])

    def advance(self, state: Tensor, action: Tensor) -> Tensor:
        return self.scales.settle(self.step(state, action))

    def replay(self, state: Tensor, actions: Tensor) -> Tensor:
        """The T + 1 states that `actions` (..., T, A) lead through, starting with `state` (..., S)."""
        return torch.stack(list(accumulate(actions.unbind(-2), self.advance, initial=state)), -2)
