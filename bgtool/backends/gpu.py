"""Drop-in GPU versions of the hot paths. Triton and the CUDA module are imported at first use.

Build each from a module that is trained and on its device, and again if its weights change. None records gradients.
"""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from bgtool.branches.filter import Candidates
from bgtool.branches.operations import Filter, Sampler
from bgtool.models.denoiser import Denoiser
from bgtool.models.mlp import Mlp


def covers(module: nn.Module) -> bool:
    """Whether `fused_sampler` takes this Denoiser, or `mlp` this Mlp."""
    from bgtool.kernels import mlp, sampler

    if isinstance(module, Denoiser):
        return sampler.covers(module)
    return isinstance(module, Mlp) and mlp.covers(module)


def fused_sampler(denoiser: Denoiser, sigmas: Tensor) -> Sampler:
    """`heun_sample` of (modulation, noise) with the network inside the kernel, multiplying in bfloat16."""
    from bgtool.kernels.sampler import FusedSampler

    return FusedSampler(denoiser, sigmas)


def step_sampler(denoiser: Denoiser, sigmas: Tensor, precision: torch.dtype = torch.bfloat16) -> Sampler:
    """`heun_sample` of (modulation, noise) for any denoiser, which torch runs under autocast to `precision`."""
    from bgtool.backends.gpu_steps import StepSampler

    return StepSampler(denoiser, sigmas, precision)


def mlp(module: Mlp) -> Callable[[Tensor], Tensor]:
    from bgtool.kernels.mlp import FusedMlp

    return FusedMlp(module)


def support(anchors: Tensor, radius: float) -> Callable[[Tensor], Tensor]:
    """`support_excess` of points."""
    from bgtool.kernels.support import FusedSupport

    return FusedSupport(anchors, radius)


def built_filter() -> Filter:
    if not find_spec("bgtool._cuda"):
        raise ImportError("bgtool was installed without nvcc 11.8 or later. The results are the same without it.")
    return filter_branches


def filter_branches(candidates: Candidates, gamma: float, delta: float) -> tuple[Tensor, Tensor]:
    """`bgtool.branches.filter.filter_branches` in float32, for tensors on a GPU."""
    device, steps = candidates.rewards.device, candidates.rewards.shape
    shapes = steps[:1], steps[:1], steps, steps, steps, steps[:2]
    arrays = []
    for name, array, shape in zip(Candidates._fields, candidates, shapes, strict=True):
        if not array.is_cuda or array.device != device or array.shape != shape:
            raise ValueError(
                f"{name} must be {tuple(shape)} on the rewards' GPU, not {tuple(array.shape)} on {array.device}"
            )
        arrays.append((array.bool() if name == "terminals" else array.float()).contiguous())
    errors = torch.empty(steps[:2], dtype=torch.float32, device=device)
    best = torch.empty(steps[:1], dtype=torch.int64, device=device)
    addresses = [array.data_ptr() for array in (*arrays, errors, best)]
    with torch.cuda.device(device):
        stream = torch.cuda.current_stream().cuda_stream
        import_module("bgtool._cuda").filter_branches(*addresses, *steps, gamma, delta, device.index, stream)
    return errors, best
