"""The MLP behind the value function, the world model and the condition encoder."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FREQUENCIES = (2.0, 4.0, 8.0)


class Mlp(nn.Module):
    """The first `waves` inputs also enter as sines and cosines, which let a small network see sharp edges."""

    frequencies: Tensor

    def __init__(self, inputs: int, outputs: int, width: int, depth: int, waves: int = 0, norm: bool = False) -> None:
        super().__init__()
        self.inputs, self.waves, self.norm = inputs, waves, norm
        self.register_buffer("frequencies", torch.tensor(FREQUENCIES))
        sizes = [inputs + 2 * waves * len(FREQUENCIES), *[width] * depth]
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.head = nn.Linear(width, outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        angles = (inputs[..., : self.waves, None] * self.frequencies).flatten(-2)
        features = torch.cat([inputs, angles.sin(), angles.cos()], -1)
        for layer in self.hidden:
            features = layer(features)
            features = F.silu(F.layer_norm(features, features.shape[-1:]) if self.norm else features)
        return self.head(features)
