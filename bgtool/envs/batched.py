"""Many episodes of one task, stepped together."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from bgtool.errors import BgtoolError

Step = tuple[np.ndarray, np.ndarray, np.ndarray]  # Observations, rewards, terminated.


def refuse_non_finite(what: str, values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise BgtoolError(f"The env gave a NaN or infinite {what}. Fix the env's own code, or choose another env.")


class BatchedEnv(ABC):
    """Up to `count` episodes at once. The caller enforces the episode limit.

    A finished episode is not simulated: it repeats its last observation, with reward 0 and `terminated` set.
    """

    def __init__(self, count: int, action_size: int) -> None:
        self.count = count
        self.action_size = action_size
        self.low, self.high = np.full(action_size, -1.0), np.full(action_size, 1.0)  # Actions are clipped to these.
        self.truncated = np.zeros(count, bool)  # Which finished episodes the env itself cut short.
        self._states = np.empty((0, 0))
        self._finished = np.empty(0, bool)

    def reset(self, seeds: Sequence[int]) -> np.ndarray:
        """Start one episode for each seed. An episode depends on its own seed and actions alone."""
        if not 0 < len(seeds) <= self.count:
            raise ValueError(f"Expected 1 to {self.count} seeds, got {len(seeds)}.")
        self._states = np.array([self._start(slot, int(seed)) for slot, seed in enumerate(seeds)], np.float64)
        self._finished = np.zeros(len(seeds), bool)
        refuse_non_finite("first observation", self._states)
        return self._states.astype(np.float32)

    def step(self, actions: np.ndarray) -> Step:
        actions = np.asarray(actions, np.float64)
        if actions.shape != (expected := (len(self._states), self.action_size)):
            raise ValueError(f"Expected actions of shape {expected}, got {actions.shape}.")
        running = np.flatnonzero(~self._finished)
        if not np.isfinite(actions[running]).all():
            raise BgtoolError("The policy gave a NaN or infinite action. Check its weights, or train it again.")
        rewards = np.zeros(len(actions))
        if len(running):
            step = self._advance(running, self._states[running], actions[running])
            self._states[running], rewards[running], self._finished[running] = step
            refuse_non_finite("observation", step[0])
            refuse_non_finite("reward", step[1])
        return self._states.astype(np.float32), rewards, self._finished.copy()

    def close(self) -> None:  # noqa: B027 (only some simulators hold anything to release)
        pass

    @abstractmethod
    def _start(self, slot: int, seed: int) -> np.ndarray: ...

    @abstractmethod
    def _advance(self, slots: np.ndarray, states: np.ndarray, actions: np.ndarray) -> Step: ...
