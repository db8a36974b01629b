"""The trajectory value function: V and Q of Eq. 9-11."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bgtool.models.mlp import Mlp
from bgtool.models.scales import Scales
from bgtool.models.steps import Steps

LARGEST_OUTPUT = 15.0  # Keeps sinh finite.


class ValueFunction(nn.Module):
    """The networks predict asinh((return - base) / unit), so small returns far from a reward keep their precision.

    Where the scales have a table of places, V's network learns only what the rest of the state adds to it.
    """

    def __init__(self, scales: Scales, width: int, depth: int, with_q: bool) -> None:
        super().__init__()
        self.scales = scales
        self.v_net = Mlp(scales.feature_size, 2, width, depth, scales.waves, norm=True)
        self.q_nets = nn.ModuleList(
            Mlp(scales.feature_size + scales.action_size, 1, width, depth, scales.waves, norm=True)
            for _ in range(2 if with_q else 0)
        )
        if scales.charted:
            nn.init.zeros_(self.v_net.head.weight)
            nn.init.zeros_(self.v_net.head.bias)

    def level(self, states: Tensor) -> Tensor:
        """The table's entry, interpolated."""
        scales, (low, high) = self.scales, self.scales.place_bounds
        positions = scales.in_reaches(states).index_select(-1, scales.slow_columns[: len(low)])
        grid = F.pad((2 * positions - low - high) / (high - low), (0, 3 - len(low))).flip(-1).view(1, 1, 1, -1, 3)
        levels = F.grid_sample(scales.place_levels[None, None], grid, padding_mode="border", align_corners=True)
        return levels.view(states.shape[:-1])

    def of_place(self, states: Tensor) -> Tensor:
        """The table's value alone."""
        return self._to_return(self.level(states))

    def _outputs(self, states: Tensor) -> tuple[Tensor, Tensor]:
        output, relative_spread = self.v_net(self.scales.features(states)).unbind(-1)
        return output + self.level(states) if self.scales.charted else output, relative_spread

    def _to_return(self, output: Tensor) -> Tensor:
        grown = output.clamp(-LARGEST_OUTPUT, LARGEST_OUTPUT).exp()  # torch's sinh rounds by the place in a batch.
        return self.scales.return_base + self.scales.return_unit * (grown - 1 / grown) / 2

    def precision(self, returns: Tensor) -> Tensor:
        """The change in return that one unit of network output makes, near `returns`."""
        return torch.hypot(returns.detach() - self.scales.return_base, self.scales.return_unit)

    def value_and_spread(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """V(s), and the absolute TD error that it expects there."""
        output, relative_spread = self._outputs(states)
        value = self._to_return(output)
        return value, F.softplus(relative_spread - 2) * self.precision(value)

    def value(self, states: Tensor) -> Tensor:
        return self._to_return(self._outputs(states)[0]).clamp(*self.scales.return_range)

    def promise(self, states: Tensor) -> Tensor:
        """Orders states by their value, apart from their place where there is a table."""
        return self.v_net(self.scales.features(states))[..., 0]

    def bootstrap(self, states: Tensor, pull: float) -> Tensor:
        """The value that a backup ends with. It is pulled towards any table, so that errors can't add up for long."""
        if not self.scales.charted:
            return self.value(states)
        level = self.level(states)
        value = self._to_return(level + self.promise(states)).clamp(*self.scales.return_range)
        return torch.lerp(value, self._to_return(level), pull)

    def stalled(self, states: Tensor, pull: float, gamma: float) -> Tensor:
        """What it is worth never to get on from these states: the least return, but for that pull."""
        worst, discount = self.scales.return_range[0], gamma**self.scales.horizon
        share = pull * discount / (1 - (1 - pull) * discount)
        return torch.lerp(worst, self.of_place(states), share) if self.scales.charted else worst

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
