"""A Decision Transformer together with the units of the data that it learned from."""

import torch
from torch import Tensor, nn

from bgtool.config import DtConfig
from bgtool.models.decision_transformer import Context, DecisionTransformer


class Policy(nn.Module):
    state_mean: Tensor
    state_std: Tensor
    action_centre: Tensor
    action_reach: Tensor
    return_scale: Tensor

    def __init__(self, statistics: dict[str, Tensor], max_timestep: int, config: DtConfig) -> None:
        super().__init__()
        for name, tensor in statistics.items():
            self.register_buffer(name, tensor.clone())
        self.context, self.max_timestep = config.context, max_timestep
        self.state_size, self.action_size = len(self.state_mean), len(self.action_centre)
        self.model = DecisionTransformer(
            self.state_size, self.action_size, max_timestep, config.width, config.depth, config.heads, config.dropout
        )

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor], config: DtConfig) -> "Policy":
        statistics = {name: value for name, value in weights.items() if "." not in name}
        policy = cls(statistics, len(weights["model.embed_timestep.weight"]), config)
        policy.load_state_dict(weights)
        return policy

    def encode(self, returns: Tensor, states: Tensor, actions: Tensor, timesteps: Tensor) -> Context:
        return Context(
            returns * self.return_scale,
            (states - self.state_mean) / self.state_std,
            (actions - self.action_centre) / torch.where(self.action_reach > 0, self.action_reach, 1),
            timesteps.clamp_max(self.max_timestep - 1),
        )

    def decode(self, actions: Tensor) -> Tensor:
        return self.action_centre + actions * self.action_reach
