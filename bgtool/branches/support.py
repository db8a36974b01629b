"""The support test: how far a state lies beyond the recorded ones."""

import torch
from torch import Tensor

QUERIES_AT_ONCE = 1024  # Bounds the distance matrix.


def support_excess(anchors: Tensor, radius: float, points: Tensor) -> Tensor:
    """By how much each of `points` (..., S) is farther than `radius` from the nearest of `anchors` (M, S), or 0."""
    squared_norms = anchors.square().sum(-1)
    distances = []
    for chunk in points.flatten(0, -2).split(QUERIES_AT_ONCE):
        nearest = torch.addmm(squared_norms, chunk, anchors.T, alpha=-2).argmin(-1)
        distances.append((chunk - anchors[nearest]).norm(dim=-1))
    return (torch.cat(distances) - radius).clamp_min(0).view(points.shape[:-1])
