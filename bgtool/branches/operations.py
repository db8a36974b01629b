"""The hot operations, in plain torch. `bgtool.backends` overrides them with kernels."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from bgtool.branches.filter import Candidates, filter_branches
from bgtool.branches.sampler import heun_sample
from bgtool.branches.support import support_excess
from bgtool.models.denoiser import Denoiser

Sampler = Callable[[Tensor, Tensor], Tensor]
Filter = Callable[[Candidates, float, float], tuple[Tensor, Tensor]]


class Operations:
    def sampler(self, denoiser: Denoiser, sigmas: Tensor) -> Sampler:
        return partial(heun_sample, denoiser, sigmas)

    def filter(self) -> Filter:
        return filter_branches

    def support(self, anchors: Tensor, radius: float) -> Callable[[Tensor], Tensor]:
        return partial(support_excess, anchors, radius)

    def for_inference[Model: nn.Module](self, model: Model) -> Model:
        """A model that computes what `model` does with its present weights, without gradients."""
        return model
