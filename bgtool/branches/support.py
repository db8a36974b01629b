"""The support test: how far a state lies beyond the recorded ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from bgtool.branches.calibration import Calibration
from bgtool.models.scales import Scales

Search = Callable[[Tensor, float], Callable[[Tensor], Tensor]]  # `support_excess`, given its anchors and radius
QUERIES_AT_ONCE = 1024  # Bounds the distance matrix.


def support_excess(anchors: Tensor, radius: float, points: Tensor) -> Tensor:
    """By how much each of `points` (..., S) is farther than `radius` from the nearest of `anchors` (M, S), or 0."""
    squared_norms = anchors.square().sum(-1)
    distances = []
    for chunk in points.flatten(0, -2).split(QUERIES_AT_ONCE):
        nearest = torch.addmm(squared_norms, chunk, anchors.T, alpha=-2).argmin(-1)
        distances.append((chunk - anchors[nearest]).norm(dim=-1))
    return (torch.cat(distances) - radius).clamp_min(0).view(points.shape[:-1])


class Support:
    """How far states (..., S) stray beyond the recorded ones, in support radii."""

    def __init__(self, scales: Scales, anchors: Tensor, calibration: Calibration, search: Search) -> None:
        self.scales, self.radius, self.slow_radius = scales, calibration.support_radius, calibration.slow_radius
        self._excess = search(anchors, self.radius)
        self._slow_excess = search(anchors[:, scales.slow_columns], self.slow_radius) if scales.waves else None

    def excess(self, states: Tensor) -> Tensor:
        return self._excess(self.scales.in_reaches(states)) / self.radius

    def slow_excess(self, states: Tensor) -> Tensor:
        """In the few slow columns the recorded states lie close together, so this sees even a shallow wall."""
        if self._slow_excess is None:
            return torch.zeros_like(states[..., 0])
        return self._slow_excess(self.scales.in_reaches(states)[..., self.scales.slow_columns]) / self.slow_radius
