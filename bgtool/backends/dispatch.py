"""The one place that chooses between a kernel and its torch definition."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from bgtool import console
from bgtool.backends import probes
from bgtool.backends.devices import choose_device as choose_device
from bgtool.backends.neighbours import NeighbourSearch, nearest_anchors
from bgtool.branches.operations import Filter, Operations, Sampler
from bgtool.models.actor import Actor
from bgtool.models.decision_transformer import Context, DecisionTransformer
from bgtool.models.denoiser import Denoiser
from bgtool.models.mlp import Mlp
from bgtool.models.world import WorldModel
from bgtool.randomness import seeded
from bgtool.training.rollout import RollOut, roll_out
from bgtool.training.soap import Soap

Gradients = Callable[[Context, Tensor], Tensor]  # Sets every parameter's gradient, and gives the loss.


class Backends(Operations):
    """`used` names the back end of each operation that has been asked for."""

    def __init__(self, device: torch.device, kernels: bool = True) -> None:
        self.device, self.kernels = device, kernels
        self.on_gpu = device.type == "cuda"
        # The kernels and the DT's autocast need bfloat16 tensor cores.
        self.gpu_fits_kernels = self.on_gpu and torch.cuda.get_device_capability(device) >= (8, 0)
        self.used: dict[str, str] = {}
        self._uncovered: set[str] = set()
        self._failed: set[tuple[str, str]] = set()

    @cached_property
    def _module(self) -> Any:
        return import_module("bgtool.backends.gpu" if self.on_gpu else "bgtool.backends.cpu")

    def _choose[Function: Callable[..., Any]](
        self,
        operation: str,
        definition: Function,
        on_cpu: Callable[[], Function | None],
        on_gpu: Sequence[tuple[str, Callable[[], Function | None]]] = (),
        check: Callable[[Function], None] = lambda kernel: None,
    ) -> Function:
        """The first kernel that covers the shape and agrees with the definition on a probe."""
        if not self.kernels or (self.on_gpu and not self.gpu_fits_kernels):
            candidates: Sequence[tuple[str, Callable[[], Function | None]]] = ()
        else:
            candidates = on_gpu if self.on_gpu else [(f"C++ ({self._module.instruction_set()})", on_cpu)]
        for name, build in candidates:
            try:
                if (kernel := build()) is None:
                    self._uncovered.add(f"{name} does not cover every {operation} here.")
                    continue
                with torch.no_grad(), seeded("probe"):
                    check(kernel)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # A driver, a compiler or the comparison: any of them rules the kernel out.
                if (name, operation) not in self._failed:
                    console.warn(f"{name} failed its check as the {operation} and is not used: {error}")
                self._failed.add((name, operation))
                continue
            self.used[operation] = name
            return kernel
        self.used[operation] = "torch"
        return definition

    def _covering(self, kernel: str, module: nn.Module, *arguments: object) -> Callable[[], Any]:
        return lambda: getattr(self._module, kernel)(module, *arguments) if self._module.covers(module) else None

    def sampler(self, denoiser: Denoiser, sigmas: Tensor) -> Sampler:
        definition = super().sampler(denoiser, sigmas)
        return self._choose(
            "sampler",
            definition,
            self._covering("sampler", denoiser, sigmas),
            [
                ("Triton (whole network)", self._covering("fused_sampler", denoiser, sigmas)),
                ("Triton (Heun step)", lambda: self._module.step_sampler(denoiser, sigmas)),
            ],
            lambda kernel: probes.check_sampler(denoiser, self.fast_precision, definition, kernel),
        )

    @property
    def fast_precision(self) -> torch.dtype:
        if self.on_gpu:
            return torch.bfloat16 if self.gpu_fits_kernels else torch.float32
        return self._module.fast_precision()

    def filter(self) -> Filter:
        return self._choose(
            "filter",
            super().filter(),
            lambda: self._module.filter_branches,
            [("CUDA", lambda: self._module.built_filter())],
            partial(probes.check_filter, self.device, super().filter()),
        )

    def support(self, anchors: Tensor, radius: float) -> Callable[[Tensor], Tensor]:
        def kernel() -> Callable[[Tensor], Tensor]:
            return self._module.support(anchors, radius)

        def check(kernel: Callable[[Tensor], Tensor]) -> None:
            if self.on_gpu:  # The CPU's search is exact, and a scan of all anchors would cost more than building it.
                probes.check_support(anchors, radius, kernel)

        return self._choose("support test", super().support(anchors, radius), kernel, [("Triton", kernel)], check)

    def neighbours(self, anchors: Tensor) -> NeighbourSearch:
        """A function of (points, k) that gives the indices and distances of each point's k nearest anchors."""
        definition: NeighbourSearch = partial(nearest_anchors, anchors)
        return self._choose("neighbour search", definition, lambda: self._module.neighbours(anchors))

    def for_inference[Model: nn.Module](self, model: Model) -> Model:
        model = copy.deepcopy(model).requires_grad_(False)
        for mlp in _plain(model, Mlp):
            build, check = self._covering("mlp", mlp), partial(probes.check_mlp, mlp)
            _replace_forward(mlp, self._choose("MLP", mlp.forward, build, [("Triton", build)], check))
        return model

    def for_training[Model: nn.Module](self, model: Model) -> Model:
        """`model` itself, whose networks from now on run forward and backward in kernels, as its deep copies' do."""
        for mlp in _plain(model, Mlp):
            _replace_forward(mlp, self._trained("MLP step", "mlp", mlp, probes.mlp_inputs))
        for denoiser in _plain(model, Denoiser):
            _replace_forward(denoiser, self._trained("denoiser step", "denoiser", denoiser, probes.denoiser_inputs))
        return model

    def _trained[Model: nn.Module](
        self, operation: str, kernel: str, module: Model, inputs: Callable[[Model], Sequence[Tensor]]
    ) -> Callable[..., Tensor]:
        return self._choose(
            operation,
            module.forward,
            self._covering(kernel, module),
            check=lambda _: probes.check_gradients(module, inputs(module), getattr(self._module, kernel)),
        )

    def rollout(self, actor: Actor, world: WorldModel) -> RollOut:
        """`roll_out`, for networks like these. It holds no weights."""
        definition: RollOut = roll_out
        check = partial(probes.check_rollout, actor, world)
        return self._choose("actor's rollout", definition, lambda: self._module.fused_roll_out, check=check)

    def soap(self, parameters: Iterable[Tensor], learning_rate: float) -> Soap:
        return self._choose("SOAP step", Soap, lambda: self._module.FusedSoap)(parameters, learning_rate)

    def dt_gradients(self, model: DecisionTransformer) -> Gradients:
        def by_autograd(context: Context, mask: Tensor) -> Tensor:
            model.zero_grad()
            with torch.autocast(
                "cuda", torch.bfloat16, enabled=self.gpu_fits_kernels and self.kernels, cache_enabled=False
            ):
                loss = model.loss(context, mask)
            loss.backward()
            return loss.detach()

        def kernel() -> Gradients | None:
            run = self._covering("dt_gradients", model, True)()
            return run and (lambda context, mask: torch.tensor(run(context, mask, int(torch.randint(2**62, ())))))

        definition: Gradients = by_autograd
        return self._choose(
            "DT step", definition, kernel, check=lambda _: probes.check_dt_gradients(model, self._module.dt_gradients)
        )

    def dt_act(self, model: DecisionTransformer) -> Callable[[Context], Tensor]:
        definition: Callable[[Context], Tensor] = model.eval().act
        check = partial(probes.check_dt_act, model)
        return self._choose("DT action", definition, self._covering("dt_act", model), check=check)

    def report(self) -> dict[str, str]:
        for message in sorted(self._uncovered):
            console.note(message)
        console.note(f"Back ends on {self.device}: " + ", ".join(f"{job}: {name}" for job, name in self.used.items()))
        return dict(self.used)


def _plain[Model: nn.Module](model: nn.Module, kind: type[Model]) -> list[Model]:
    """The modules of this kind in `model` whose class still gives their forward."""
    return [module for module in model.modules() if isinstance(module, kind) and "forward" not in vars(module)]


def _replace_forward(module: nn.Module, forward: Callable[..., Tensor]) -> None:
    if forward != module.forward:
        module.forward = forward
