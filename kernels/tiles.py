"""Padding and loading tiles, for the kernels that run a network."""

import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional as F

SMALLEST_DOT = 16  # tl.dot takes no shorter side.
LAYER_NORM_EPSILON = tl.constexpr(1e-5)


def dot_size(size: int) -> int:
    """The shortest side of a tl.dot that holds `size`."""
    return max(SMALLEST_DOT, triton.next_power_of_2(size))


def round_up(size: int, multiple: int) -> int:
    return triton.cdiv(size, multiple) * multiple


def zero_padded(tensor: Tensor, *sizes: int) -> Tensor:
    """A contiguous copy whose last dimensions are grown to `sizes`."""
    padding = [side for axis, size in enumerate(reversed(sizes), 1) for side in (0, size - tensor.shape[-axis])]
    return F.pad(tensor.detach(), padding).contiguous()


@triton.jit
def load_weight(weight: tl.tensor, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr) -> tl.tensor:
    """An (INPUTS, OUTPUTS) tile stored as nn.Linear would store it."""
    return tl.load(weight + tl.arange(0, INPUTS)[:, None] + tl.arange(0, OUTPUTS)[None, :] * INPUTS)


@triton.jit
def load_row(row: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    return tl.load(row + tl.arange(0, SIZE))[None, :]
