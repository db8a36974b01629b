"""`roll_out` as one operation of autograd, on the MLP kernel. On arrays this small NumPy costs far less than torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bgtool.backends.cpu_native import empty
from bgtool.backends.cpu_networks import Call, FusedMlp
from bgtool.models.actor import OVERREACH, Actor
from bgtool.models.mlp import Mlp
from bgtool.models.world import WorldModel
from bgtool.training.rollout import Rollout, roll_out


def fused_roll_out(
    actor: Actor, world: WorldModel, start: Tensor, misreadings: Tensor, errors: Tensor, jolts: Tensor
) -> Rollout:
    """Leaves to the definition other types and shapes, and gradients for anything but the actor's weights."""
    scales, given, rows = world.scales, (start, misreadings, errors, jolts), len(start)
    states, actions = ((len(errors), rows, size) for size in (scales.state_size, scales.action_size))
    acting = _Passes.of(actor.net, rows, scales.feature_size, scales.action_size)
    moving = _Passes.of(world.dynamics, rows, scales.feature_size + scales.action_size, scales.state_size)
    if not (
        acting
        and moving
        and [part.shape for part in given] == [states[1:], states, actions, states]
        and all(part.dtype is torch.float32 and not part.requires_grad for part in (*given, *moving.weights))
    ):
        return roll_out(actor, world, *given)
    return Rollout(*_Recorded.apply(_Unrolled(world, acting, moving), given, *acting.weights))


class _Passes:
    """An MLP's forward passes, one for each step, and their backward passes, whose weight gradients add up."""

    def __init__(self, call: Call, weights: list[Tensor], inputs: int) -> None:
        self.kernel, self.rows, self.weights, self.threads = call.kernel, call.rows, weights, torch.get_num_threads()
        self.sizes = [weight.numel() for weight in weights]
        self.gradient = empty(sum(self.sizes) if any(weight.requires_grad for weight in weights) else 0)
        self.network = call.network(weights, self.each(self.gradient) if len(self.gradient) else ())
        self.memory_size, self.memories = self.kernel.memory(self.network, self.rows), list[Tensor]()
        self.inputs, self.d_inputs = np.empty((2, self.rows, inputs), np.float32)
        self.outputs, self.d_outputs = np.empty((2, *call.shape), np.float32)

    @classmethod
    def of(cls, mlp: Mlp, rows: int, inputs: int, outputs: int) -> "_Passes | None":
        fused = FusedMlp(mlp)
        weights = fused.weights()
        fits = rows and fused.fits([empty(rows, inputs)], weights) == (rows, (rows, outputs))
        return cls(Call(fused, 1, rows, (rows, outputs)), weights, inputs) if fits else None

    def each(self, gradient: Tensor) -> list[Tensor]:
        return [part.view_as(weight) for part, weight in zip(gradient.split(self.sizes), self.weights, strict=True)]

    def forward(self) -> np.ndarray:
        """Of `inputs`."""
        self.memories.append(memory := empty(self.memory_size))
        inputs, outputs = self.inputs.ctypes.data, self.outputs.ctypes.data
        self.kernel.forward(self.network, [inputs], outputs, memory.data_ptr(), self.rows, self.threads)
        return self.outputs

    def backward(self, step: int, d_outputs: np.ndarray) -> np.ndarray:
        """The inputs' gradient. The weights' is left in `gradient`."""
        self.d_outputs[:] = d_outputs
        memory, d_inputs = self.memories[step].data_ptr(), self.d_inputs.ctypes.data
        self.kernel.backward(self.network, memory, self.d_outputs.ctypes.data, [d_inputs], self.rows, self.threads)
        return self.d_inputs


class _Unrolled:
    """One rollout, and what its backward pass needs."""

    def __init__(self, world: WorldModel, acting: _Passes, moving: _Passes) -> None:
        self.acting, self.moving, self.linear = acting, moving, world.linear.numpy()
        self.units = {name: buffer.numpy() for name, buffer in world.scales.named_buffers()}
        self.step = self.units["change_std"][0] * self.units["moving"]
        self.waves, self.features = world.scales.waves, world.scales.feature_size
        self.action_slopes, self.within_bounds = list[np.ndarray](), list[np.ndarray]()

    def _show(self, states: np.ndarray, inputs: np.ndarray) -> None:
        units = self.units
        normalised = inputs[:, self.waves : self.features] = (states - units["state_mean"]) / units["state_std"]
        inputs[:, : self.waves] = normalised[:, units["slow_columns"]] * units["slow_gain"]

    def forward(self, start: np.ndarray, *noises: np.ndarray) -> list[np.ndarray]:
        units, acting, moving = self.units, self.acting, self.moving
        low, high = units["action_low"], units["action_high"]
        middle, reach = (high + low) / 2, OVERREACH * (high - low) / 2
        states, actions, unbounded = [start], [], []
        for misreading, error, jolt in zip(*noises, strict=True):
            self._show(states[-1] + misreading, acting.inputs)
            squashed = np.tanh(acting.forward())
            wanted = middle + reach * squashed + error
            actions.append(wanted.clip(low, high))
            self.action_slopes.append(reach * (1 - squashed * squashed) * (actions[-1] == wanted))

            self._show(states[-1], moving.inputs)
            moving.inputs[:, self.features :] = (actions[-1] - units["action_mean"]) / units["action_std"]
            unbounded.append(states[-1] + (moving.forward() + moving.inputs @ self.linear) * self.step)
            jolted = unbounded[-1] + jolt
            states.append(jolted.clip(units["state_low"], units["state_high"]))
            self.within_bounds.append(states[-1] == jolted)
        return [np.stack(parts, 1) for parts in (states, actions, unbounded)]

    def backward(self, d_path: np.ndarray, d_actions: np.ndarray, d_unbounded: np.ndarray) -> list[Tensor]:
        units, acting, moving, features = self.units, self.acting, self.moving, self.features
        d_state, total = d_path[:, -1], torch.zeros_like(acting.gradient)
        for step in reversed(range(d_actions.shape[1])):
            d_reached = d_state * self.within_bounds[step] + d_unbounded[:, step]
            d_change = d_reached * self.step
            d_inputs = moving.backward(step, d_change) + d_change @ self.linear.T
            d_action = d_actions[:, step] + d_inputs[:, features:] / units["action_std"]
            d_features = d_inputs[:, :features] + acting.backward(step, d_action * self.action_slopes[step])
            total += acting.gradient
            d_normalised = d_features[:, self.waves :]
            d_normalised[:, units["slow_columns"]] += d_features[:, : self.waves] * units["slow_gain"]
            d_state = d_path[:, step] + d_reached + d_normalised / units["state_std"]
        return acting.each(total)


class _Recorded(torch.autograd.Function):
    """NumPy is kept as quiet as torch about values that aren't finite: the training loop reports those."""

    @staticmethod
    def forward(ctx: Any, unrolled: _Unrolled, given: Sequence[Tensor], *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.unrolled = unrolled
        ctx.save_for_backward(*weights, *unrolled.moving.weights)
        with np.errstate(all="ignore"):
            return tuple(map(torch.from_numpy, unrolled.forward(*(part.numpy() for part in given))))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises if a weight has changed since.
        with np.errstate(all="ignore"):
            return None, None, *ctx.unrolled.backward(*(part.numpy() for part in d_outputs))
