"""The diffusion transformer (Eq. 7), with the preconditioning of Karras et al. 2022 for unit-variance data."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bgtool.models.mlp import Mlp

BLOCK_SLOTS = 6  # shift, scale and gate, for attention and then for the MLP
OUTER_SLOTS = 3  # after the blocks' slots: an offset on the input tokens, then the head's shift and scale


def preconditioning(sigma: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """EDM's c_skip, c_out and c_in."""
    c_in = (sigma.square() + 1).rsqrt()
    return c_in.square(), sigma * c_in, c_in


def modulate(tokens: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, F.layer_norm(tokens, tokens.shape[-1:]), 1 + scale)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.up = nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, width)

    def forward(self, tokens: Tensor, slots: tuple[Tensor, ...]) -> Tensor:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = slots
        qkv = self.qkv(modulate(tokens, shift, scale)).unflatten(-1, (3, self.heads, -1))
        attended = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2)
        tokens = torch.addcmul(tokens, gate, self.mix(attended))
        return torch.addcmul(tokens, mlp_gate, self.down(F.silu(self.up(modulate(tokens, mlp_shift, mlp_scale)))))


class Denoiser(nn.Module):
    """One token for each step of a branch.

    The adaLN modulation is a sum of a condition part and a noise-level part, so that sampling computes the first
    once for all steps and candidates, and the second once for all branches.
    """

    def __init__(
        self, channels: int, horizon: int, condition_size: int, waves: int, width: int, depth: int, heads: int
    ) -> None:
        super().__init__()
        self.channels, self.horizon, self.width, self.depth, self.heads = channels, horizon, width, depth, heads
        self.slots = BLOCK_SLOTS * depth + OUTER_SLOTS
        self.condition_encoder = Mlp(condition_size, self.slots * width, 2 * width, 2, waves)
        self.noise_encoder = Mlp(1, self.slots * width, width, 1, waves=1)
        self.embed = nn.Linear(channels, width)
        self.position = nn.Parameter(0.2 * torch.randn(horizon, width))
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.head = nn.Linear(width, channels)
        for layer in self.condition_encoder.head, self.noise_encoder.head, self.head:
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def condition_modulation(self, condition: Tensor) -> Tensor:
        """(B, condition_size) to (B, slots, width)."""
        return self.condition_encoder(condition).unflatten(-1, (self.slots, self.width))

    def noise_modulation(self, sigma: Tensor) -> Tensor:
        """(B,) to (B, slots, width)."""
        return self.noise_encoder(sigma.log()[:, None] / 4).unflatten(-1, (self.slots, self.width))

    def forward(self, scaled: Tensor, modulation: Tensor) -> Tensor:
        """EDM's raw network F: (B, horizon, channels) to the same shape, given the summed modulation."""
        slots = modulation[:, :, None].unbind(1)
        offset, shift, scale = slots[-OUTER_SLOTS:]
        tokens = self.embed(scaled) + self.position + offset
        for index, block in enumerate(self.blocks):
            tokens = block(tokens, slots[BLOCK_SLOTS * index : BLOCK_SLOTS * (index + 1)])
        return self.head(modulate(tokens, shift, scale))
