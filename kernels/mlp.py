"""The forward pass of bgtool/models/mlp.py in one launch, to float32 accuracy.

A layer's weights don't fit on chip, so it is summed over chunks of its inputs. Triton can't slice a tile in
registers; between layers a program leaves its rows in a buffer of its own, and reads them back from the cache.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from bgtool.kernels.tiles import (
    LAYER_NORM_EPSILON,
    SMALLEST_DOT,
    dot_size,
    load_row,
    load_weight,
    round_up,
    zero_padded,
)
from bgtool.models.mlp import Mlp

ROWS = tl.constexpr(32)  # At 64, the three TF32 products of the widest layer overflow the registers.
CHUNK = tl.constexpr(SMALLEST_DOT)
LARGEST_WIDTH = 256
ROWS_AT_ONCE = 1 << 16  # Bounds the buffer.


def covers(mlp: Mlp) -> bool:
    return len(mlp.hidden) > 0 and max(mlp.head.in_features, mlp.head.out_features) <= LARGEST_WIDTH


@triton.jit
def accumulate(tile: tl.tensor, weights: tl.tensor, start: tl.tensor, total: tl.tensor) -> tl.tensor:
    OUTPUTS: tl.constexpr = total.shape[1]
    return tl.dot(tile, load_weight(weights + start * OUTPUTS, CHUNK, OUTPUTS), total, input_precision="tf32x3")


@triton.jit
def linear(buffer: tl.tensor, weights: tl.tensor, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr) -> tl.tensor:
    total = tl.zeros((ROWS, OUTPUTS), tl.float32)
    for start in range(0, INPUTS, CHUNK):
        total = accumulate(tl.load(buffer + start + tl.arange(0, CHUNK)[None, :]), weights, start, total)
    return total + load_row(weights + INPUTS * OUTPUTS, OUTPUTS)


@triton.jit
def keep(tile: tl.tensor, buffer: tl.tensor) -> None:
    tl.debug_barrier()  # Other threads read what this one writes, both before and after.
    tl.store(buffer + tl.arange(0, tile.shape[1])[None, :], tile)
    tl.debug_barrier()


@triton.jit
def activate(tile: tl.tensor, WIDTH: tl.constexpr, NORM: tl.constexpr) -> tl.tensor:
    """Columns from WIDTH on are zero, and stay so."""
    if NORM:
        tile = tl.where(tl.arange(0, tile.shape[1])[None, :] < WIDTH, tile - tl.sum(tile, 1)[:, None] / WIDTH, 0.0)
        tile *= tl.rsqrt(tl.sum(tile * tile, 1) / WIDTH + LAYER_NORM_EPSILON)[:, None]
    return tile * tl.sigmoid(tile)


@triton.jit(do_not_specialize=["count"])
def mlp_kernel(
    inputs: tl.tensor,
    outputs: tl.tensor,
    buffer: tl.tensor,
    weights: tl.tensor,
    frequencies: tl.tensor,
    count: tl.tensor,
    INPUTS: tl.constexpr,
    WAVES: tl.constexpr,
    FREQUENCIES: tl.constexpr,
    FEATURES: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    NORM: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PADDED_OUTPUTS: tl.constexpr,
) -> None:
    ANGLES: tl.constexpr = WAVES * FREQUENCIES
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    buffer += rows * max(FEATURES, PADDED_WIDTH)
    for start in tl.range(0, FEATURES, CHUNK, num_stages=1):
        column = start + tl.arange(0, CHUNK)[None, :]
        is_sine = column < INPUTS + ANGLES
        angle = tl.maximum(column - tl.where(is_sine, INPUTS, INPUTS + ANGLES), 0)
        source = tl.where(column < INPUTS, column, angle // FREQUENCIES)
        feature = tl.load(inputs + rows * INPUTS + source, (rows < count) & (column < INPUTS + 2 * ANGLES), 0.0)
        if WAVES > 0:
            phase = feature * tl.load(frequencies + angle % FREQUENCIES)
            feature = tl.where(column < INPUTS, feature, tl.where(is_sine, tl.sin(phase), tl.cos(phase)))
        tl.store(buffer + column, feature)
    tl.debug_barrier()

    keep(activate(linear(buffer, weights, FEATURES, PADDED_WIDTH), WIDTH, NORM), buffer)
    weights += (FEATURES + 1) * PADDED_WIDTH
    for _ in range(DEPTH - 1):
        keep(activate(linear(buffer, weights, PADDED_WIDTH, PADDED_WIDTH), WIDTH, NORM), buffer)
        weights += (PADDED_WIDTH + 1) * PADDED_WIDTH
    columns = tl.arange(0, PADDED_OUTPUTS)[None, :]
    result = linear(buffer, weights, PADDED_WIDTH, PADDED_OUTPUTS)
    tl.store(outputs + rows * OUTPUTS + columns, result, (rows < count) & (columns < OUTPUTS))


def pack_layer(layer: nn.Module, inputs: int) -> Tensor:
    """The weight in chunks of its inputs, then the bias."""
    assert isinstance(layer, nn.Linear)
    outputs = dot_size(layer.out_features)
    chunks = torch.stack(zero_padded(layer.weight, outputs, inputs).split(CHUNK.value, 1))
    return torch.cat([chunks.flatten(), zero_padded(layer.bias, outputs)]).float()


class FusedMlp:
    """An Mlp's forward pass, with the weights as they are now."""

    def __init__(self, mlp: Mlp) -> None:
        self.mlp = mlp
        first, *rest = *mlp.hidden, mlp.head
        assert isinstance(first, nn.Linear)
        self.inputs = first.in_features - 2 * mlp.waves * len(mlp.frequencies)
        self.features, self.width = round_up(first.in_features, CHUNK.value), dot_size(first.out_features)
        self.weights = torch.cat([pack_layer(first, self.features), *(pack_layer(layer, self.width) for layer in rest)])

    def __call__(self, inputs: Tensor) -> Tensor:
        mlp = self.mlp
        if inputs.shape[-1] != self.inputs:
            raise ValueError(f"the network takes {self.inputs} inputs, not {inputs.shape[-1]}")
        rows = inputs.reshape(-1, self.inputs).float().contiguous()
        outputs = rows.new_empty(len(rows), mlp.head.out_features)
        buffer = rows.new_empty(round_up(min(len(rows), ROWS_AT_ONCE), ROWS.value), max(self.features, self.width))
        with torch.cuda.device_of(rows):
            for start in range(0, len(rows), ROWS_AT_ONCE):
                count = min(len(rows) - start, ROWS_AT_ONCE)
                mlp_kernel[(triton.cdiv(count, ROWS.value),)](
                    rows[start:],
                    outputs[start:],
                    buffer,
                    self.weights,
                    mlp.frequencies,
                    count,
                    INPUTS=self.inputs,
                    WAVES=mlp.waves,
                    FREQUENCIES=len(mlp.frequencies),
                    FEATURES=self.features,
                    WIDTH=mlp.head.in_features,
                    PADDED_WIDTH=self.width,
                    DEPTH=len(mlp.hidden),
                    NORM=mlp.norm,
                    OUTPUTS=mlp.head.out_features,
                    PADDED_OUTPUTS=dot_size(mlp.head.out_features),
                    num_warps=8 if self.width > 128 else 4,
                    num_stages=3,
                    enable_fp_fusion=True,
                )
        return outputs.view(*inputs.shape[:-1], mlp.head.out_features)
