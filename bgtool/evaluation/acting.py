"""A policy in a control loop: its context, its units and its return-to-go."""

from typing import Any

import numpy as np
import torch

from bgtool.backends.dispatch import Backends
from bgtool.envs.gym_envs import flatten
from bgtool.envs.reward_units import RewardUnits
from bgtool.errors import BgtoolError
from bgtool.models.policy import Policy

LARGEST = float(np.finfo(np.float32).max)


def checked_target(target: Any) -> float:
    try:
        if abs(float(target)) <= LARGEST:
            return float(target)
    except (TypeError, ValueError):
        pass
    raise BgtoolError(f"The target return is {target}. Give a finite number, in the units of the data's rewards.")


class Pilot:
    """Acts in several episodes that step together."""

    def __init__(self, policy: Policy, backends: Backends, units: RewardUnits) -> None:
        self._policy, self._units, self._device = policy, units, backends.device
        self._act = backends.dt_act(policy.model)

    def reset(self, episodes: int, target_return: float) -> None:
        policy, self._to_go = self._policy, np.full(episodes, checked_target(target_return))
        self._step = 0
        # The latest steps, each a return-to-go, a state and an action.
        self._steps = np.zeros((episodes, policy.context, 1 + policy.state_size + policy.action_size), np.float32)

    @torch.no_grad()
    def act(self, observations: np.ndarray, rewards: np.ndarray, running: np.ndarray | slice) -> np.ndarray:
        """Each episode's action, given what the env paid for its last. Only those that are `running` get a new one."""
        policy, steps, first_action = self._policy, self._steps, 1 + self._policy.state_size
        if self._step:
            self._to_go -= self._units.to_data(rewards)
        self._step += 1
        steps[:, :-1] = steps[:, 1:]
        steps[:, -1, 0], steps[:, -1, 1:first_action] = self._to_go, observations
        seen = torch.from_numpy(steps[running, -self._step :]).to(self._device)
        timesteps = torch.arange(self._step - seen.shape[1], self._step, device=self._device).expand(len(seen), -1)
        context = policy.encode(seen[..., 0], seen[..., 1:first_action], seen[..., first_action:], timesteps)
        steps[running, -1, first_action:] = policy.decode(self._act(context)).cpu().numpy()
        return steps[:, -1, first_action:].copy()


class Agent:
    """A trained policy for one env at a time, as `bgtool.load_policy` gives it."""

    def __init__(
        self, pilot: Pilot, target_return: float, state_size: int, keys: list[str], bounds: list[list[float]] | None
    ) -> None:
        self.target_return = target_return
        self._pilot, self._state_size, self._keys = pilot, state_size, keys
        self._low, self._high = np.array(bounds or (-LARGEST, LARGEST), np.float32)
        self.reset()

    def reset(self, target_return: float | None = None) -> None:
        """Begin an episode. It aims for `target_return`, by default the one that `train-dt` used."""
        self._pilot.reset(1, self.target_return if target_return is None else target_return)
        self._has_acted = False

    def act(self, observation: Any, reward: float | None = None) -> np.ndarray:
        """The next action. `reward` is what the last action earned, and is ignored at an episode's first step."""
        earned = self._reward(reward) if self._has_acted else np.zeros(1)
        action = self._pilot.act(self._state(observation), earned, slice(None))[0]
        self._has_acted = True
        return action.clip(self._low, self._high)

    def _state(self, observation: Any) -> np.ndarray:
        try:
            state = flatten(observation, () if isinstance(observation, np.ndarray) else self._keys).astype(np.float32)
        except (KeyError, TypeError, ValueError):
            state = np.empty(0, np.float32)
        if len(state) != self._state_size:
            keyed = f", or a dict with {', '.join(self._keys)}" if self._keys else ""
            raise BgtoolError(
                f"This policy observes {self._state_size} numbers{keyed}, but was given {observation!r:.200}. "
                "Pass one observation, as the data has them."
            )
        if not np.isfinite(state).all():
            raise BgtoolError("The observation holds NaN or infinity. Check the env.")
        return state

    @staticmethod
    def _reward(reward: Any) -> np.ndarray:
        try:
            if np.isfinite(earned := np.asarray(reward, np.float64).reshape(1)).all():
                return earned
        except (TypeError, ValueError):
            pass
        raise BgtoolError(
            f"The reward is {reward!r:.200}. Pass the finite number that the last action earned, "
            "or call reset() to begin an episode."
        )
