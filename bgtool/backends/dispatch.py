"""The one place that chooses between a kernel and its torch definition."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from bgtool import console
from bgtool.backends import probes
from bgtool.branches.operations import Filter, Model, Operations, Sampler
from bgtool.errors import BgtoolError
from bgtool.models.decision_transformer import Context, DecisionTransformer
from bgtool.models.denoiser import Denoiser
from bgtool.models.mlp import Mlp

Function = TypeVar("Function", bound=Callable[..., Any])
Gradients = Callable[[Context, Tensor], Tensor]  # Sets every parameter's gradient, and gives the loss.


def choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise BgtoolError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.")
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise BgtoolError(f"torch sees {torch.cuda.device_count()} GPUs, so {name} is not here. Use --device cpu.")
        if device.index is not None:
            torch.cuda.set_device(device)
    return device


class _Packed(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, inputs: Tensor) -> Tensor:
        return self.function(inputs)


class Backends(Operations):
    """`used` names the back end of each operation that has been asked for."""

    def __init__(self, device: torch.device, kernels: bool = True) -> None:
        self.device, self.kernels = device, kernels
        self.on_gpu = device.type == "cuda"
        # The kernels and the DT's autocast need bfloat16 tensor cores.
        self.gpu_fits_kernels = self.on_gpu and torch.cuda.get_device_capability(device) >= (8, 0)
        self.used: dict[str, str] = {}
        self._uncovered: set[str] = set()

    @cached_property
    def _module(self) -> Any:
        return import_module("bgtool.backends.gpu" if self.on_gpu else "bgtool.backends.cpu")

    def _choose(
        self,
        operation: str,
        definition: Function,
        on_cpu: Callable[[], Function],
        on_gpu: Sequence[tuple[str, Callable[[], Function | None]]] = (),
        check: Callable[[Function, Function], None] = lambda kernel, definition: None,
    ) -> Function:
        """On a GPU, the first kernel that covers the shape and agrees with the definition on a probe."""
        if self.kernels and not self.on_gpu:
            self.used[operation] = f"C++ ({self._module.instruction_set()})"
            return on_cpu()
        for name, build in on_gpu if self.kernels and self.gpu_fits_kernels else ():
            try:
                if (kernel := build()) is None:
                    self._uncovered.add(f"{name} does not cover the shape of every {operation} here.")
                    continue
                with torch.no_grad():
                    check(kernel, definition)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # A driver, a compiler or the comparison: any of them rules the kernel out.
                console.warn(f"{name} failed its check as the {operation} and is not used: {error}")
                continue
            self.used[operation] = name
            return kernel
        self.used[operation] = "torch"
        return definition

    def sampler(self, denoiser: Denoiser, sigmas: Tensor) -> Sampler:
        return self._choose(
            "sampler",
            super().sampler(denoiser, sigmas),
            lambda: self._module.sampler(denoiser, sigmas),
            [
                ("Triton (whole network)", lambda: self._covering(self._module.fused_sampler, denoiser, sigmas)),
                ("Triton (Heun step)", lambda: self._module.step_sampler(denoiser, sigmas)),
            ],
            partial(probes.check_sampler, denoiser),
        )

    @property
    def sampler_precision(self) -> torch.dtype:
        return torch.bfloat16 if self.on_gpu else self._module.sampler_precision()

    def filter(self) -> Filter:
        def kernel() -> Filter:
            return self._module.filter_branches

        check = partial(probes.check_filter, self.device)
        return self._choose("filter", super().filter(), kernel, [("CUDA", kernel)], check)

    def support(self, anchors: Tensor, radius: float) -> Callable[[Tensor], Tensor]:
        def kernel() -> Callable[[Tensor], Tensor]:
            return self._module.support(anchors, radius)

        check = partial(probes.check_support, anchors)
        return self._choose("support test", super().support(anchors, radius), kernel, [("Triton", kernel)], check)

    def for_inference(self, model: Model) -> Model:
        model = copy.deepcopy(model).requires_grad_(False)
        for parent in list(model.modules()):
            for name, child in parent.named_children():
                if isinstance(child, Mlp):
                    setattr(parent, name, _Packed(self._mlp(child)))
        return model

    def _mlp(self, mlp: Mlp) -> Callable[[Tensor], Tensor]:
        return self._choose(
            "MLP",
            mlp.forward,
            lambda: self._module.mlp(mlp),
            [("Triton", lambda: self._covering(self._module.mlp, mlp))],
            partial(probes.check_mlp, mlp),
        )

    def _covering(self, build: Callable[..., Function], module: nn.Module, *arguments: Tensor) -> Function | None:
        return build(module, *arguments) if self._module.covers(module) else None

    def dt_gradients(self, model: DecisionTransformer) -> Gradients:
        def by_autograd(context: Context, mask: Tensor) -> Tensor:
            model.zero_grad()
            with torch.autocast(
                "cuda", torch.bfloat16, enabled=self.gpu_fits_kernels and self.kernels, cache_enabled=False
            ):
                loss = model.loss(context, mask)
            loss.backward()
            return loss.detach()

        def kernel() -> Gradients:
            run = self._module.dt_gradients(model)
            return lambda context, mask: torch.tensor(run(context, mask, int(torch.randint(2**62, ()))))

        definition: Gradients = by_autograd
        return self._choose("DT step", definition, kernel)

    def dt_act(self, model: DecisionTransformer) -> Callable[[Context], Tensor]:
        return self._choose("DT action", model.eval().act, lambda: self._module.dt_act(model))

    def report(self) -> dict[str, str]:
        for message in sorted(self._uncovered):
            console.note(message)
        console.note(f"Back ends on {self.device}: " + ", ".join(f"{job}: {name}" for job, name in self.used.items()))
        return dict(self.used)
