"""A denoiser's weights, laid out in the order in which the sampler kernel reads them.

With one stream of matrices and one of biases the kernel holds two addresses, not twelve, and it has no
registers to spare.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from bgtool.kernels.tiles import SMALLEST_DOT, dot_size, round_up, zero_padded
from bgtool.models.denoiser import Block, Denoiser

CHANNEL_CHUNK = SMALLEST_DOT
HIDDEN_CHUNK = 32


class Streams(NamedTuple):
    matrices: Tensor  # bfloat16 tiles, each (outputs, inputs) with half of the width on one side
    biases: Tensor  # float32


def halves(weight: Tensor) -> Tensor:
    """(outputs, width) to (2, outputs, width / 2)."""
    return torch.stack(weight.chunk(2, 1))


def as_last_input(bias: Tensor) -> Tensor:
    return zero_padded(bias[:, None], SMALLEST_DOT).flip(1)


def pack_block(block: Block) -> tuple[list[Tensor], list[Tensor]]:
    width = block.mix.in_features
    head_size = width // block.heads
    padded = dot_size(head_size)
    query_scale = math.log2(math.e) / math.sqrt(head_size)  # The softmax is taken in base 2.
    # A softmax ignores the keys' bias, and passes the values' bias through whole.
    query_bias, _, value_bias = block.qkv.bias.chunk(3)
    matrices, biases = [as_last_input(block.mix.bias + (block.mix.weight * value_bias).sum(1))], []
    for head, (query, key, value) in enumerate(block.qkv.weight.unflatten(0, (3, block.heads, -1)).unbind(1)):
        units = slice(head * head_size, (head + 1) * head_size)
        matrices += [halves(zero_padded(weight, padded, width)) for weight in (key, value, query_scale * query)]
        matrices.append(zero_padded(block.mix.weight[:, units], padded))
        biases.append(zero_padded(query_scale * query_bias[units], padded))
    matrices.append(as_last_input(block.down.bias))
    for up, down in zip(block.up.weight.split(HIDDEN_CHUNK), block.down.weight.split(HIDDEN_CHUNK, 1), strict=True):
        matrices += [halves(up), down]
    return matrices, [*biases, block.up.bias]


@torch.no_grad()
def pack(denoiser: Denoiser) -> Streams:
    # A token's position enters as one-hot inputs after its channels.
    embed = torch.cat([denoiser.embed.weight, (denoiser.position + denoiser.embed.bias).T], 1)
    matrices = list(zero_padded(embed, round_up(embed.shape[1], CHANNEL_CHUNK)).split(CHANNEL_CHUNK, 1))
    biases = []
    for block in denoiser.blocks:
        assert isinstance(block, Block)
        block_matrices, block_biases = pack_block(block)
        matrices += block_matrices
        biases += block_biases
    channels = round_up(denoiser.channels, CHANNEL_CHUNK)
    matrices += map(halves, zero_padded(denoiser.head.weight, channels, denoiser.width).split(CHANNEL_CHUNK))
    biases.append(zero_padded(denoiser.head.bias, channels))
    return Streams(
        torch.cat([matrix.flatten() for matrix in matrices]).bfloat16(),
        torch.cat([bias.flatten() for bias in biases]).float(),
    )
