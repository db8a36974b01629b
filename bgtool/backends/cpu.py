"""The C++ kernels, each a drop-in for a torch definition. Autograd sees none of them."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from bgtool.backends.cpu_native import chosen_path, dense, empty
from bgtool.models.denoiser import Denoiser
from bgtool.models.mlp import Mlp


def instruction_set() -> str:
    """The fastest path that this CPU runs, or the one that BGTOOL_ISA names."""
    return str(chosen_path().name)


def sampler_precision() -> torch.dtype:
    """What the sampler's linear layers round their operands to. All else is float32."""
    return torch.bfloat16 if chosen_path().bf16_sampler else torch.float32


def covers(module: nn.Module) -> bool:
    """Whether a kernel here can stand in for `module`. Any sizes will do."""
    return type(module) in (Mlp, Denoiser) and all(
        weight.dtype == torch.float32 and weight.is_cpu and weight.is_contiguous() for weight in module.parameters()
    )


def mlp(module: Mlp) -> Callable[[Tensor], Tensor]:
    """`module`'s forward, with a copy of its weights as they are now."""
    _require_covered(module)
    layers = _addresses([*module.hidden, module.head])
    kernel = chosen_path().mlp(layers, module.frequencies.tolist(), module.waves, module.norm)
    input_size, output_size = layers[0][3] - 2 * module.waves * len(module.frequencies), module.head.out_features
    if module.waves > input_size:
        raise ValueError(f"an Mlp with {input_size} inputs can't have {module.waves} waves")

    def forward(inputs: Tensor) -> Tensor:
        leading = inputs.shape[:-1]
        inputs = dense("inputs", inputs, (*leading, input_size))
        outputs = empty(*leading, output_size)
        kernel.run(inputs.data_ptr(), outputs.data_ptr(), leading.numel(), torch.get_num_threads())
        return outputs

    return forward


def support(anchors: Tensor, radius: float) -> Callable[[Tensor], Tensor]:
    """`support_excess` with a copy of these anchors."""
    anchors = dense("anchors", anchors, (None, None))
    if anchors.numel() == 0 or not anchors.isfinite().all():
        raise ValueError("anchors must be finite and not empty")
    count, size = anchors.shape
    kernel = chosen_path().support(anchors.data_ptr(), count, size, radius)

    def excess(points: Tensor) -> Tensor:
        leading = points.shape[:-1]
        points = dense("points", points, (*leading, size))
        result = empty(*leading)
        kernel.run(points.data_ptr(), result.data_ptr(), leading.numel(), torch.get_num_threads())
        return result

    return excess


def sampler(denoiser: Denoiser, sigmas: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """`heun_sample` as a function of (modulation, noise), with a copy of the weights as they are now."""
    _require_covered(denoiser)
    sigmas = dense("sigmas", sigmas, (None,))
    if len(sigmas) == 0 or not (sigmas > 0).all():
        raise ValueError("sigmas must be positive and not empty")
    if denoiser.width % denoiser.heads:
        raise ValueError(f"{denoiser.heads} heads don't divide a width of {denoiser.width}")
    slots, branch = (denoiser.slots, denoiser.width), (denoiser.horizon, denoiser.channels)
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        levels = dense("the noise modulation", denoiser.noise_modulation(sigmas), (len(sigmas), *slots))
    inner = [getattr(block, name) for block in denoiser.blocks for name in ("qkv", "mix", "up", "down")]
    kernel = chosen_path().sampler(
        _addresses([denoiser.embed, *inner, denoiser.head]),
        denoiser.position.data_ptr(),
        levels.data_ptr(),
        sigmas.tolist(),
        denoiser.horizon,
        denoiser.heads,
    )

    def sample(modulation: Tensor, noise: Tensor) -> Tensor:
        modulation = dense("modulation", modulation, (None, *slots))
        noise = dense("noise", noise, (len(modulation), None, *branch))
        branches = empty(*noise.shape)
        kernel.run(
            modulation.data_ptr(), noise.data_ptr(), branches.data_ptr(), *noise.shape[:2], torch.get_num_threads()
        )
        return branches

    return sample


def _require_covered(module: nn.Module) -> None:
    if not covers(module):
        raise ValueError(f"no CPU kernel covers this {type(module).__name__}: it needs float32 weights on the CPU")


def _addresses(layers: Iterable[nn.Module]) -> list[tuple[int, ...]]:
    """Each linear layer as (weight, bias, outputs, inputs)."""
    pairs = [(layer.get_parameter("weight"), layer.get_parameter("bias")) for layer in layers]
    return [(weight.data_ptr(), bias.data_ptr(), *weight.shape) for weight, bias in pairs]
