"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradient statistics."""

from collections.abc import Iterable

import torch
from torch import Tensor

from bgtool.training.optimizer import Optimizer

LONGEST_ROTATED_SIDE = 320  # Rotating a longer side costs more than it saves.
MOMENTUM, VARIANCE_DECAY = 0.9, 0.99


def _rotate(matrix: Tensor, left: Tensor | None, right: Tensor | None) -> Tensor:
    matrix = matrix if left is None else left.T @ matrix
    return matrix if right is None else matrix @ right


class Soap(Optimizer):
    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__(parameters, learning_rate)
        for parameter, state in zip(self.parameters, self.states, strict=True):
            for side, size in zip(("left", "right"), parameter.shape, strict=True) if parameter.ndim == 2 else ():
                if 1 < size <= LONGEST_ROTATED_SIDE:
                    state[side] = torch.eye(size, device=parameter.device)
                    state[f"{side}_gram"] = parameter.new_zeros(size, size)
        self.count = self.states[0]["count"] = self.learning_rate.new_zeros(())

    @torch.no_grad()
    def step(self) -> None:
        self.count += 1
        states, gradients = self.states, self.gradients()
        momenta, variances = self.each("momentum"), self.each("variance")
        bases = [(state.get("left"), state.get("right")) for state in states]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        rotated = [_rotate(gradient, *basis) for gradient, basis in zip(gradients, bases, strict=True)]
        torch._foreach_lerp_(variances, torch._foreach_mul(rotated, rotated), 1 - VARIANCE_DECAY)
        deviations = torch._foreach_sqrt(variances)
        torch._foreach_add_(deviations, 1e-10)
        size = self.learning_rate * (1 - VARIANCE_DECAY**self.count).sqrt() / (1 - MOMENTUM**self.count)
        for parameter, gradient, state, (left, right), deviation in zip(
            self.parameters, gradients, states, bases, deviations, strict=True
        ):
            update = _rotate(state["momentum"], left, right) / deviation
            if left is not None:
                update = left @ update
                state["left_gram"].addmm_(gradient, gradient.T, beta=VARIANCE_DECAY)
            if right is not None:
                update = update @ right.T
                state["right_gram"].addmm_(gradient.T, gradient, beta=VARIANCE_DECAY)
            parameter.addcmul_(update, size, value=-1)

    @torch.no_grad()
    def refresh(self) -> None:
        """One power iteration on each basis, with the variances carried over into the new one."""
        for state in self.states:
            overlaps: dict[str, Tensor] = {}
            for side in {"left", "right"} & state.keys():
                gram, basis = state[f"{side}_gram"], state[side]
                pushed = gram @ basis / (gram.trace() + 1e-30) + 1e-7 * basis
                fresh = torch.linalg.qr(pushed[:, (basis * pushed).sum(0).argsort(descending=True, stable=True)]).Q
                overlaps[side] = (basis.T @ fresh).square()
                basis.copy_(fresh)
            state["variance"].copy_(_rotate(state["variance"], overlaps.get("left"), overlaps.get("right")))
