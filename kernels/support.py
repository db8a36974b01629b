"""The support test of bgtool/branches/support.py, without the distance matrix.

Each thread keeps a few points in registers while a share of the anchors streams past. Distances come from
differences, so nothing cancels and no second pass is needed.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

WARPS = 4
MOST_SHARES = 64  # Enough programs for a small batch; each costs a float for every point.
SMALLEST_SHARE = 16
COORDINATES_IN_THREAD = 128


@triton.jit(do_not_specialize=["count"])
def nearest_kernel(
    points: tl.tensor,
    anchors: tl.tensor,
    nearest: tl.tensor,
    count: tl.tensor,
    SIZE: tl.constexpr,
    SHARE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`nearest` (shares, count) gets each point's least squared distance within each share of the anchors."""
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    share = tl.program_id(1).to(tl.int64)
    coordinates = ()  # type: tuple
    for axis in tl.static_range(SIZE):
        coordinates += (tl.load(points + rows * SIZE + axis, rows < count, 0.0),)
    least = tl.full((BLOCK,), float("inf"), tl.float32)
    anchors += share * (SHARE * SIZE)
    for _ in range(SHARE):
        squared = tl.zeros((BLOCK,), tl.float32)
        for axis in tl.static_range(SIZE):
            difference = coordinates[axis] - tl.load(anchors + axis)
            squared += difference * difference
        least = tl.minimum(least, squared, tl.PropagateNan.ALL)
        anchors += SIZE
    tl.store(nearest + share * count + rows, least, rows < count)


class FusedSupport:
    """`support_excess` for one set of anchors and radius."""

    def __init__(self, anchors: Tensor, radius: float) -> None:
        share = max(SMALLEST_SHARE, triton.cdiv(len(anchors), MOST_SHARES))
        filler = anchors[:1].expand(-len(anchors) % share, -1)  # A repeated anchor changes no minimum.
        self.anchors = torch.cat([anchors, filler]).float().unflatten(0, (-1, share)).contiguous()
        self.radius = radius

    def __call__(self, points: Tensor) -> Tensor:
        shares, share, size = self.anchors.shape
        if points.shape[-1] != size:
            raise ValueError(f"the anchors have {size} dimensions, not {points.shape[-1]}")
        rows = points.reshape(-1, size).float().contiguous()
        nearest = rows.new_empty(shares, len(rows))
        block = 32 * WARPS * min(4, max(1, COORDINATES_IN_THREAD // triton.next_power_of_2(size)))
        with torch.cuda.device_of(rows):
            nearest_kernel[triton.cdiv(len(rows), block), shares](
                rows, self.anchors, nearest, len(rows), size, share, block, num_warps=WARPS, enable_fp_fusion=True
            )
        return (nearest.amin(0).sqrt() - self.radius).clamp_min(0).view(points.shape[:-1])
