"""The whole of bgtool/branches/sampler.py, denoiser included, in one launch.

A program owns a tile of ROWS tokens, which is a few whole branches, from the first stage to the last. Tiles of
the model's width are held as a pair of halves. `picks @ table` gives each token its modulation, the sum of its branch's
row and the stage's: a product lands in the registers' matrix layout, where a gather would cross shared memory.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from bgtool.kernels import sampler_weights
from bgtool.kernels.heun import C_IN, COEFFICIENTS, heun_update, plan_stages
from bgtool.kernels.tiles import (
    LAYER_NORM_EPSILON,
    SMALLEST_DOT,
    dot_size,
    load_row,
    load_weight,
    round_up,
    zero_padded,
)
from bgtool.models import denoiser as definition
from bgtool.models.denoiser import Denoiser

ROWS = tl.constexpr(64)  # One warpgroup's matrix instruction.
TABLE_ROWS = tl.constexpr(SMALLEST_DOT)  # A tile's modulation: a row for each branch, and the last for the stage.
CHANNEL_CHUNK = tl.constexpr(sampler_weights.CHANNEL_CHUNK)
HIDDEN_CHUNK = tl.constexpr(sampler_weights.HIDDEN_CHUNK)
BLOCK_SLOTS = tl.constexpr(definition.BLOCK_SLOTS)
OUTER_SLOTS = tl.constexpr(definition.OUTER_SLOTS)
LOG2_E = tl.constexpr(math.log2(math.e))
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
WIDTHS = (32, 64, 128)
LARGEST_HEAD = 32


def covers(denoiser: Denoiser) -> bool:
    return (
        denoiser.width in WIDTHS and denoiser.width // denoiser.heads <= LARGEST_HEAD and denoiser.horizon <= ROWS.value
    )


@triton.jit
def narrow(tile: tl.tensor) -> tl.tensor:
    """Round to bfloat16. The interpreter can neither round to it nor multiply in it, so there it stays float32."""
    if INTERPRETED:
        bits = tile.to(tl.float32).to(tl.uint32, bitcast=True)
        return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16 << 16).to(tl.float32, bitcast=True)
    else:
        return tile.to(tl.bfloat16)


@triton.jit
def project(tile: tl.tensor, matrices: tl.tensor, OUTPUTS: tl.constexpr, total: tl.tensor) -> tuple:
    """Multiply by the stream's next tile. Like all that read a stream, it also returns what is left of it."""
    INPUTS: tl.constexpr = tile.shape[1]
    return tl.dot(narrow(tile), narrow(load_weight(matrices, INPUTS, OUTPUTS)), total), matrices + INPUTS * OUTPUTS


@triton.jit
def from_width(halves: tl.tuple, matrices: tl.tensor, OUTPUTS: tl.constexpr) -> tuple:
    """A linear map from the model's width to a few OUTPUTS."""
    total, matrices = project(halves[0], matrices, OUTPUTS, None)
    return project(halves[1], matrices, OUTPUTS, total)


@triton.jit
def to_width(tile: tl.tensor, matrices: tl.tensor, totals: tl.tuple) -> tuple:
    """A linear map from a few inputs to the model's width, added to `totals`."""
    left, matrices = project(tile, matrices, totals[0].shape[1], totals[0])
    right, matrices = project(tile, matrices, totals[1].shape[1], totals[1])
    return (left, right), matrices


@triton.jit
def add_bias(tile: tl.tensor, biases: tl.tensor) -> tuple:
    return tile + load_row(biases, tile.shape[1]), biases + tile.shape[1]


@triton.jit
def silu(tile: tl.tensor) -> tl.tensor:
    root = tl.rsqrt(1 + tl.exp2(tile * -LOG2_E))  # exp and division would each add range checks.
    return tile * root * root


@triton.jit
def load_slot(table: tl.tensor, slot: tl.tensor) -> tuple:
    HALF: tl.constexpr = table.shape[1]
    return narrow(tl.load(table + 2 * slot * HALF)), narrow(tl.load(table + (2 * slot + 1) * HALF))


@triton.jit
def modulate(tokens: tl.tuple, picks: tl.tensor, table: tl.tensor, shift_slot: tl.tensor) -> tuple:
    SHARE: tl.constexpr = 0.5 / tokens[0].shape[1]
    shift, scale = load_slot(table, shift_slot), load_slot(table, shift_slot + 1)
    mean = tl.sum(tokens[0] + tokens[1], 1)[:, None] * SHARE
    left, right = tokens[0] - mean, tokens[1] - mean
    gain = tl.rsqrt(tl.sum(left * left + right * right, 1) * SHARE + LAYER_NORM_EPSILON)[:, None]
    offset = -mean * gain
    left = narrow(tl.dot(picks, shift[0], (tokens[0] * gain + offset) * (1 + tl.dot(picks, scale[0]))))
    right = narrow(tl.dot(picks, shift[1], (tokens[1] * gain + offset) * (1 + tl.dot(picks, scale[1]))))
    return left, right


@triton.jit
def add_gated(tokens: tl.tuple, update: tl.tuple, picks: tl.tensor, table: tl.tensor, slot: tl.tensor) -> tuple:
    gate = load_slot(table, slot)
    return tokens[0] + tl.dot(picks, gate[0]) * update[0], tokens[1] + tl.dot(picks, gate[1]) * update[1]


@triton.jit
def wide_bias(picks: tl.tensor, matrices: tl.tensor, HALF: tl.constexpr) -> tuple:
    """The last column of `picks` is all ones, and the stream holds the bias as that input's weights."""
    left, matrices = project(picks, matrices, HALF, None)
    right, matrices = project(picks, matrices, HALF, None)
    return (left, right), matrices


@triton.jit
def attention(
    inputs: tl.tuple,
    picks: tl.tensor,
    matrices: tl.tensor,
    biases: tl.tensor,
    HORIZON: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
) -> tuple:
    branch = tl.arange(0, ROWS) // HORIZON
    mixed, matrices = wide_bias(picks, matrices, inputs[0].shape[1])
    for _ in tl.range(HEADS, num_stages=2):
        keys, matrices = from_width(inputs, matrices, HEAD_SIZE)
        values, matrices = from_width(inputs, matrices, HEAD_SIZE)
        keys, values = narrow(keys), narrow(values)
        queries, matrices = from_width(inputs, matrices, HEAD_SIZE)
        queries, biases = add_bias(queries, biases)
        scores = tl.dot(narrow(queries), tl.trans(keys))
        scores = tl.where(branch[:, None] == branch[None, :], scores, -float("inf"))
        shares = tl.exp2(scores - tl.max(scores, 1)[:, None])
        attended = tl.dot(narrow(shares), values) * (1 / tl.sum(shares, 1))[:, None]
        mixed, matrices = to_width(attended, matrices, mixed)
    return mixed, matrices, biases


@triton.jit
def feed_forward(
    inputs: tl.tuple, picks: tl.tensor, matrices: tl.tensor, biases: tl.tensor, HIDDEN: tl.constexpr
) -> tuple:
    outputs, matrices = wide_bias(picks, matrices, inputs[0].shape[1])
    for _ in tl.range(HIDDEN // HIDDEN_CHUNK, num_stages=3):
        hidden, matrices = from_width(inputs, matrices, HIDDEN_CHUNK)
        hidden, biases = add_bias(hidden, biases)
        outputs, matrices = to_width(silu(hidden), matrices, outputs)
    return outputs, matrices, biases


@triton.jit(do_not_specialize=["branches", "repeats"])
def sampler_kernel(
    states: tl.tensor,
    modulations: tl.tensor,
    coefficients: tl.tensor,
    all_matrices: tl.tensor,
    all_biases: tl.tensor,
    branches: tl.tensor,
    repeats: tl.tensor,
    STAGES: tl.constexpr,
    TILE_BRANCHES: tl.constexpr,
    HORIZON: tl.constexpr,
    CHANNELS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
) -> None:
    OUTER: tl.constexpr = BLOCK_SLOTS * DEPTH
    MODULATION_SIZE: tl.constexpr = (OUTER + OUTER_SLOTS) * WIDTH
    HALF: tl.constexpr = WIDTH // 2
    first = tl.program_id(0) * TILE_BRANCHES
    count = tl.minimum(branches - first, TILE_BRANCHES)
    rows = tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, CHANNEL_CHUNK)[None, :]
    samples = states + tl.program_id(0).to(tl.int64) * (2 * ROWS * COLUMNS) + (rows * COLUMNS + columns)
    points = samples + ROWS * COLUMNS
    members = tl.arange(0, TABLE_ROWS)
    is_stage = members == TABLE_ROWS - 1
    picks = narrow(tl.where((rows // HORIZON == members[None, :]) | is_stage[None, :], 1.0, 0.0))
    conditions = (first + tl.minimum(members, count - 1)) // repeats

    for index in tl.range(STAGES, disable_licm=True):
        stage = coefficients + index * COEFFICIENTS
        sources = tl.where(is_stage, index, STAGES + conditions).to(tl.int64)
        table = modulations + sources[:, None] * MODULATION_SIZE + tl.arange(0, HALF)[None, :]
        offset = load_slot(table, OUTER)
        tokens = tl.dot(picks, offset[0]), tl.dot(picks, offset[1])
        matrices, biases = all_matrices, all_biases
        for start in tl.range(0, COLUMNS, CHANNEL_CHUNK, disable_licm=True):
            scaled = tl.load(stage + C_IN) * tl.load(points + start)
            is_position = start + columns == CHANNELS + rows % HORIZON
            tokens, matrices = to_width(tl.where(is_position, 1.0, scaled), matrices, tokens)
        tl.debug_barrier()  # A point is read and written by different threads.

        for block in tl.range(DEPTH, disable_licm=True):
            slot = block * BLOCK_SLOTS
            inputs = modulate(tokens, picks, table, slot)
            update, matrices, biases = attention(inputs, picks, matrices, biases, HORIZON, HEADS, HEAD_SIZE)
            tokens = add_gated(tokens, update, picks, table, slot + 2)
            inputs = modulate(tokens, picks, table, slot + 3)
            update, matrices, biases = feed_forward(inputs, picks, matrices, biases, 2 * WIDTH)
            tokens = add_gated(tokens, update, picks, table, slot + 5)

        features = modulate(tokens, picks, table, OUTER + 1)
        for start in range(0, CHANNELS, CHANNEL_CHUNK):
            output, matrices = from_width(features, matrices, CHANNEL_CHUNK)
            output, biases = add_bias(output, biases)
            heun_update(output, samples + start, points + start, None, stage)
        tl.debug_barrier()


class FusedSampler:
    """`heun_sample` for one denoiser and schedule, with the weights as they are now."""

    def __init__(self, denoiser: Denoiser, sigmas: Tensor) -> None:
        if not covers(denoiser):
            raise ValueError("the fused sampler doesn't cover this denoiser's shape")
        self.denoiser = denoiser
        self.stages = plan_stages(denoiser, sigmas)
        self.stage_modulation = self.stages.modulation.bfloat16()
        self.weights = sampler_weights.pack(denoiser)

    @torch.no_grad()
    def __call__(self, modulation: Tensor, noise: Tensor) -> Tensor:
        denoiser = self.denoiser
        expected = (len(noise), denoiser.slots, denoiser.width), (denoiser.horizon, denoiser.channels)
        if (modulation.shape, noise.shape[2:]) != expected:
            raise ValueError(f"modulation {modulation.shape} and noise {noise.shape} don't fit the denoiser")
        branches = noise.shape[0] * noise.shape[1]
        tile_branches = min(ROWS.value // denoiser.horizon, TABLE_ROWS.value - 1)
        tiles, tile_tokens = triton.cdiv(branches, tile_branches), tile_branches * denoiser.horizon
        columns = round_up(denoiser.channels + denoiser.horizon, CHANNEL_CHUNK.value)
        # Whole, aligned tiles need no masks in the kernel.
        start = noise.flatten(0, 2).float() * self.stages.first_sigma
        sample = zero_padded(start, tiles * tile_tokens, columns).view(tiles, tile_tokens, columns)
        states = zero_padded(sample, ROWS.value, columns).repeat(1, 2, 1)  # A tile's samples, then its points.
        with torch.cuda.device_of(sample):
            sampler_kernel[(tiles,)](
                states,
                torch.cat([self.stage_modulation, modulation.bfloat16()]),
                self.stages.coefficients,
                *self.weights,
                branches,
                noise.shape[1],
                STAGES=len(self.stage_modulation),
                TILE_BRANCHES=tile_branches,
                HORIZON=denoiser.horizon,
                CHANNELS=denoiser.channels,
                COLUMNS=columns,
                WIDTH=denoiser.width,
                DEPTH=denoiser.depth,
                HEADS=denoiser.heads,
                HEAD_SIZE=dot_size(denoiser.width // denoiser.heads),
                num_warps=4,
                num_stages=1,
                enable_fp_fusion=True,
            )
        tokens = states[:, :tile_tokens, : denoiser.channels].contiguous().flatten(0, 1)
        return tokens[: len(start)].view(noise.shape)
