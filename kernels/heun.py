"""The update of bgtool/branches/sampler.py that follows each network call, and a kernel that does it alone.

A *stage* is one network call: n noise levels make 2n - 1. Every stage has the same form. It takes the slope at
`point`, then moves `sample` by the slope's share of the step, and `point` to where the next slope is taken.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from bgtool.models.denoiser import Denoiser, preconditioning

BLOCK = 1024
# A stage's coefficients, in order.
C_IN, POINT_WEIGHT, OUTPUT_WEIGHT, POINT_STEP, SAMPLE_STEP, NEXT_C_IN, COEFFICIENTS = map(tl.constexpr, range(7))


class Stages(NamedTuple):
    first_sigma: float
    modulation: Tensor  # (stages, slots, width): the noise level's part
    coefficients: Tensor  # (stages, COEFFICIENTS)


@torch.no_grad()
def plan_stages(denoiser: Denoiser, sigmas: Tensor) -> Stages:
    levels = sigmas.to(denoiser.position.device, torch.float64)
    steps = levels.diff(append=levels.new_zeros(1))
    seen = levels.repeat_interleave(2)[1:]
    c_skip, c_out, c_in = preconditioning(seen)
    sample_steps = (steps / 2).repeat_interleave(2)[:-1]
    sample_steps[-1] = steps[-1]  # The step to zero has no correction.
    point_steps = sample_steps.clone()
    point_steps[::2] = steps
    columns = [c_in, (1 - c_skip) / seen, c_out / seen, point_steps, sample_steps, c_in.roll(-1)]
    return Stages(levels[0].item(), denoiser.noise_modulation(seen.float()), torch.stack(columns, 1).float())


@triton.jit
def heun_update(
    output: tl.tensor, samples: tl.tensor, points: tl.tensor, mask: tl.tensor, stage: tl.tensor
) -> tl.tensor:
    """Advance `samples` and `points` in place, given the raw network's `output`. Returns the new point."""
    sample = tl.load(samples, mask)
    slope = tl.load(stage + POINT_WEIGHT) * tl.load(points, mask) - tl.load(stage + OUTPUT_WEIGHT) * output
    point = sample + tl.load(stage + POINT_STEP) * slope
    tl.store(samples, sample + tl.load(stage + SAMPLE_STEP) * slope, mask)
    tl.store(points, point, mask)
    return point


@triton.jit(do_not_specialize_on_alignment=["stage"])
def heun_kernel(
    outputs: tl.tensor,
    samples: tl.tensor,
    points: tl.tensor,
    next_inputs: tl.tensor,
    stage: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < size
    output = tl.load(outputs + offsets, mask).to(tl.float32)
    point = heun_update(output, samples + offsets, points + offsets, mask, stage)
    tl.store(next_inputs + offsets, tl.load(stage + NEXT_C_IN) * point, mask)


def heun_step(output: Tensor, sample: Tensor, point: Tensor, next_input: Tensor, coefficients: Tensor) -> None:
    """One stage, in place on contiguous float32 `sample`, `point` and `next_input`."""
    size = sample.numel()
    with torch.cuda.device_of(sample):
        heun_kernel[(triton.cdiv(size, BLOCK),)](
            output.contiguous(), sample, point, next_input, coefficients, size, BLOCK, enable_fp_fusion=True
        )
