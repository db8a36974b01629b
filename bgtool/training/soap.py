"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradient statistics."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

LONGEST_ROTATED_SIDE = 320  # Rotating a longer side costs more than it saves.
MOMENTUM, VARIANCE_DECAY = 0.9, 0.99


def _rotate(matrix: Tensor, left: Tensor | None, right: Tensor | None) -> Tensor:
    matrix = matrix if left is None else left.T @ matrix
    return matrix if right is None else matrix @ right


class Soap(torch.optim.Optimizer):
    """`step` can be captured in a CUDA graph; `refresh`, which finds the bases, is called between steps."""

    def __init__(self, parameters: Iterable[Tensor], lr: Tensor) -> None:
        super().__init__(parameters, {"lr": lr})
        self.parameters = self.param_groups[0]["params"]
        for parameter in self.parameters:
            state = self.state[parameter]
            state.update(momentum=torch.zeros_like(parameter), variance=torch.zeros_like(parameter))
            for side, size in zip(("left", "right"), parameter.shape, strict=True) if parameter.ndim == 2 else ():
                if 1 < size <= LONGEST_ROTATED_SIDE:
                    state[side] = torch.eye(size, device=parameter.device)
                    state[f"{side}_gram"] = parameter.new_zeros(size, size)
        self.count = self.state[self.parameters[0]]["count"] = lr.new_zeros(())

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        self.count += 1
        gradients = [parameter.grad for parameter in self.parameters]
        states = [self.state[parameter] for parameter in self.parameters]
        momenta, variances = ([state[name] for state in states] for name in ("momentum", "variance"))
        bases = [(state.get("left"), state.get("right")) for state in states]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        rotated = [_rotate(gradient, *basis) for gradient, basis in zip(gradients, bases, strict=True)]
        torch._foreach_lerp_(variances, torch._foreach_mul(rotated, rotated), 1 - VARIANCE_DECAY)
        deviations = torch._foreach_sqrt(variances)
        torch._foreach_add_(deviations, 1e-10)
        size = self.param_groups[0]["lr"] * (1 - VARIANCE_DECAY**self.count).sqrt() / (1 - MOMENTUM**self.count)
        for parameter, state, (left, right), deviation in zip(self.parameters, states, bases, deviations, strict=True):
            update = _rotate(state["momentum"], left, right) / deviation
            if left is not None:
                update = left @ update
                state["left_gram"].addmm_(parameter.grad, parameter.grad.T, beta=VARIANCE_DECAY)
            if right is not None:
                update = update @ right.T
                state["right_gram"].addmm_(parameter.grad.T, parameter.grad, beta=VARIANCE_DECAY)
            parameter.addcmul_(update, size, value=-1)

    @torch.no_grad()
    def refresh(self) -> None:
        """One power iteration on each basis, with the variances carried over into the new one."""
        for state in self.state.values():
            overlaps: dict[str, Tensor] = {}
            for side in {"left", "right"} & state.keys():
                gram, basis = state[f"{side}_gram"], state[side]
                pushed = gram @ basis / (gram.trace() + 1e-30) + 1e-7 * basis
                fresh = torch.linalg.qr(pushed[:, (basis * pushed).sum(0).argsort(descending=True, stable=True)]).Q
                overlaps[side] = (basis.T @ fresh).square()
                basis.copy_(fresh)
            state["variance"].copy_(_rotate(state["variance"], overlaps.get("left"), overlaps.get("right")))
