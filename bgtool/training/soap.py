"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradient statistics."""

from collections.abc import Iterable

import torch
from torch import Tensor

from bgtool.training.optimizer import Optimizer

LONGEST_ROTATED_SIDE = 320  # Rotating a longer side costs more than it saves.
MOMENTUM, VARIANCE_DECAY, EPSILON = 0.9, 0.99, 1e-10


def bias_correction[Count: (Tensor, float)](count: Count) -> Count:
    return (1 - VARIANCE_DECAY**count) ** 0.5 / (1 - MOMENTUM**count)


def _rotate(matrix: Tensor, left: Tensor | None, right: Tensor | None) -> Tensor:
    matrix = matrix if left is None else left.T @ matrix
    return matrix if right is None else matrix @ right


class Soap(Optimizer):
    """The momentum and the variance are both held in the eigenbasis. A parameter without a gradient stays as it is."""

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__(parameters, learning_rate)
        for parameter, state in zip(self.parameters, self.states, strict=True):
            for side, size in zip(("left", "right"), parameter.shape, strict=True) if parameter.ndim == 2 else ():
                if 1 < size <= LONGEST_ROTATED_SIDE:
                    state[side] = torch.eye(size, dtype=parameter.dtype, device=parameter.device)
                    state[f"{side}_gram"] = parameter.new_zeros(size, size)
        self.count = self.states[0]["count"] = self.learning_rate.new_zeros(())

    @torch.no_grad()
    def step(self) -> None:
        self.count += 1
        moving = [
            (parameter, parameter.grad, state)
            for parameter, state in zip(self.parameters, self.states, strict=True)
            if parameter.grad is not None
        ]
        rotated = [_rotate(gradient, state.get("left"), state.get("right")) for _, gradient, state in moving]
        momenta, variances = ([state[name] for *_, state in moving] for name in ("momentum", "variance"))
        torch._foreach_lerp_(momenta, rotated, 1 - MOMENTUM)
        torch._foreach_lerp_(variances, torch._foreach_mul(rotated, rotated), 1 - VARIANCE_DECAY)
        deviations = torch._foreach_sqrt(variances)
        torch._foreach_add_(deviations, EPSILON)
        size = self.learning_rate * bias_correction(self.count)
        for (parameter, gradient, state), update in zip(moving, torch._foreach_div(momenta, deviations), strict=True):
            if "left" in state:
                update = state["left"] @ update
                state["left_gram"].addmm_(gradient, gradient.T, beta=VARIANCE_DECAY)
            if "right" in state:
                update = update @ state["right"].T
                state["right_gram"].addmm_(gradient.T, gradient, beta=VARIANCE_DECAY)
            parameter.addcmul_(update, size, value=-1)

    @torch.no_grad()
    def refresh(self) -> None:
        """One power iteration on each basis, with the momentum and the variance carried over into the new one."""
        for state in self.states:
            left, right = (self._turn(state, side) if side in state else None for side in ("left", "right"))
            if left is not None or right is not None:
                state["momentum"].copy_(_rotate(state["momentum"], left, right))
                squares = (None if turn is None else turn.square() for turn in (left, right))
                state["variance"].copy_(_rotate(state["variance"], *squares))

    def _turn(self, state: dict[str, Tensor], side: str) -> Tensor:
        """Replaces a basis, and gives the new one in terms of the old."""
        lower, basis = state[f"{side}_gram"].tril(), state[side]  # A kernel may leave the other triangle out.
        pushed = (lower + lower.tril(-1).T) @ basis / (lower.trace() + 1e-30) + 1e-7 * basis
        fresh = torch.linalg.qr(pushed[:, (basis * pushed).sum(0).argsort(descending=True, stable=True)]).Q
        turn = basis.T @ fresh
        basis.copy_(fresh)
        return turn
