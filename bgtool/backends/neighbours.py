"""The nearest anchors of each point, in plain torch."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

DISTANCES_AT_ONCE = 1 << 24


class Neighbours(NamedTuple):
    indices: Tensor  # (..., k) int64 rows of the anchors, nearest first
    distances: Tensor  # (..., k), without gradients


NeighbourSearch = Callable[[Tensor, int], Neighbours]


@torch.no_grad()
def nearest_anchors(anchors: Tensor, points: Tensor, k: int) -> Neighbours:
    """The `k` nearest of `anchors` (M, S) to each of `points` (..., S). In float64 the products cancel harmlessly."""
    anchors = anchors.double()
    squared_norms, indices, distances = anchors.square().sum(-1), [], []
    for chunk in points.reshape(-1, points.shape[-1]).double().split(max(DISTANCES_AT_ONCE // len(anchors), 1)):
        indices.append(torch.addmm(squared_norms, chunk, anchors.T, alpha=-2).topk(k, largest=False).indices)
        distances.append((chunk[:, None] - anchors[indices[-1]]).norm(dim=-1).to(points.dtype))
    return Neighbours(*(torch.cat(parts).view(*points.shape[:-1], k) for parts in (indices, distances)))
