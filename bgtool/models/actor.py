"""The actor, which proposes each action from the state that the last one led to."""

from torch import Tensor, nn

from bgtool.models.mlp import Mlp
from bgtool.models.scales import Scales

OVERREACH = 1.1  # Past the bounds, so that a saturated action needs no infinite output.


class Actor(nn.Module):
    """Small on purpose: what a small network can do, a DT can copy."""

    noise: Tensor  # (A,): the deviation of recorded actions from the actor's, when it only copied them, or less

    def __init__(self, scales: Scales, width: int, depth: int) -> None:
        super().__init__()
        self.scales = scales
        self.net = Mlp(scales.feature_size, scales.action_size, width, depth, scales.waves)
        self.register_buffer("noise", scales.action_std.clone())

    def forward(self, states: Tensor) -> Tensor:
        """The mean action, before noise and clipping."""
        return self.as_actions(self.net(self.scales.features(states)))

    def as_actions(self, outputs: Tensor) -> Tensor:
        low, high = self.scales.action_low, self.scales.action_high
        return (high + low + OVERREACH * (high - low) * outputs.tanh()) / 2
