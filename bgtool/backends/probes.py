"""First-use checks of a GPU kernel against its torch definition. Each raises where the two disagree."""

from collections.abc import Callable

import torch
from torch import Tensor

from bgtool.branches.filter import Candidates
from bgtool.branches.operations import Filter, Sampler
from bgtool.models.denoiser import Denoiser
from bgtool.models.mlp import Mlp
from bgtool.randomness import seeded

ROWS = 37  # Fills no tile exactly.
BF16_TOLERANCE = 0.1
Network = Callable[[Tensor], Tensor]


def random_candidates(segments: int, count: int, horizon: int, device: torch.device) -> Candidates:
    with seeded("probe"):
        q, reward = torch.randn(2, segments, device=device)
        rewards, q_values, chance = torch.randn(3, segments, count, horizon, device=device)
        return Candidates(q, reward, rewards, q_values, chance > 2, torch.randn(segments, count, device=device))


def _normal(like: Tensor, *shape: int) -> Tensor:
    with seeded("probe", shape):
        return torch.randn(shape, device=like.device)


def check_sampler(denoiser: Denoiser, kernel: Sampler, definition: Sampler) -> None:
    conditions = _normal(denoiser.position, ROWS, denoiser.condition_encoder.inputs)
    inputs = (
        denoiser.condition_modulation(conditions),
        _normal(conditions, ROWS, 3, denoiser.horizon, denoiser.channels),
    )
    got, expected = kernel(*inputs), definition(*inputs)
    # Rounding can tip the odd branch into another mode, so the check is on all but the worst few.
    error = ((got - expected).flatten(2).norm(dim=-1) / expected.flatten(2).norm(dim=-1)).quantile(0.9)
    if not error < BF16_TOLERANCE:
        raise ArithmeticError(f"its relative error is {error:.3g}")


def check_filter(device: torch.device, kernel: Filter, definition: Filter) -> None:
    arguments = random_candidates(ROWS, 35, 10, device), 0.97, 0.5
    torch.testing.assert_close(kernel(*arguments), definition(*arguments), atol=1e-4, rtol=1e-4)


def check_support(anchors: Tensor, kernel: Network, definition: Network) -> None:
    points = anchors[:ROWS] + 3 * _normal(anchors, *anchors[:ROWS].shape)
    torch.testing.assert_close(kernel(points), definition(points), atol=1e-2, rtol=1e-3)


def check_mlp(mlp: Mlp, kernel: Network, definition: Network) -> None:
    inputs = _normal(mlp.frequencies, ROWS, mlp.inputs)
    torch.testing.assert_close(kernel(inputs), definition(inputs), atol=1e-3, rtol=1e-3)
