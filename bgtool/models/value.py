"""The trajectory value function: V and Q of Eq. 9-11."""

import torch
from torch import Tensor, nn

from bgtool.models.mlp import Mlp
from bgtool.models.scales import Scales
from bgtool.models.steps import Steps

LARGEST_OUTPUT = 15.0  # Keeps sinh finite.


class ValueFunction(nn.Module):
    """The networks predict asinh((return - base) / unit), so small returns far from a reward keep their precision."""

    def __init__(self, scales: Scales, width: int, depth: int, with_q: bool) -> None:
        super().__init__()
        self.scales = scales
        self.v_net = Mlp(scales.feature_size, 2, width, depth, scales.waves, norm=True)
        self.q_nets = nn.ModuleList(
            Mlp(scales.feature_size + scales.action_size, 1, width, depth, scales.waves, norm=True)
            for _ in range(2 if with_q else 0)
        )

    def _to_return(self, output: Tensor) -> Tensor:
        return self.scales.return_base + self.scales.return_unit * output.clamp(-LARGEST_OUTPUT, LARGEST_OUTPUT).sinh()

    def precision(self, returns: Tensor) -> Tensor:
        """The change in return that one unit of network output makes, near `returns`."""
        return torch.hypot(returns.detach() - self.scales.return_base, self.scales.return_unit)

    def value_and_spread(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """V(s), and the absolute TD error that it expects there."""
        output, relative_spread = self.v_net(self.scales.features(states)).unbind(-1)
        value = self._to_return(output)
        return value, nn.functional.softplus(relative_spread - 2) * self.precision(value)

    def value(self, states: Tensor) -> Tensor:
        return self._to_return(self.v_net(self.scales.features(states))[..., 0]).clamp(*self.scales.return_range)

    def each_q(self, states: Tensor, actions: Tensor) -> Tensor:
        features = self.scales.features(states, actions)
        return self._to_return(torch.cat([net(features) for net in self.q_nets], -1))

    def least_q(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.each_q(states, actions).amin(-1).clamp(*self.scales.return_range)

    def q(self, steps: Steps, next_states: Tensor, gamma: float) -> Tensor:
        """Q at each step. Where next states come from a world model, r + γV is Q and no network need learn it."""
        if self.q_nets:
            return self.least_q(steps.states, steps.actions)
        return steps.rewards + gamma * self.value(next_states) * ~steps.terminals
