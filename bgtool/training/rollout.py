"""An actor's noisy steps in a world model, as the kernel must reproduce them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from bgtool.models.actor import Actor
from bgtool.models.world import WorldModel


class Rollout(NamedTuple):
    path: Tensor  # (B, H + 1, S)
    actions: Tensor  # (B, H, A)
    unbounded: Tensor  # (B, H, S): where each step led, before its jolt and the states' bounds


RollOut = Callable[[Actor, WorldModel, Tensor, Tensor, Tensor, Tensor], Rollout]


def roll_out(
    actor: Actor, world: WorldModel, start: Tensor, misreadings: Tensor, errors: Tensor, jolts: Tensor
) -> Rollout:
    """From `start` (B, S), with noise (H, B, ...) on what the actor sees, on what it does and on where that leads."""
    scales, states, actions, unbounded = world.scales, [start.clone()], [], []
    for misreading, error, jolt in zip(misreadings, errors, jolts, strict=True):
        actions.append(scales.clip_actions(actor(states[-1] + misreading) + error))
        unbounded.append(world.step(states[-1], actions[-1]))
        states.append((unbounded[-1] + jolt).clamp(scales.state_low, scales.state_high))
    return Rollout(*(torch.stack(parts, 1) for parts in (states, actions, unbounded)))
