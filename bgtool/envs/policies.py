"""Gaussian actors, read from an .npz file or from a D4RL file's `metadata/policy`."""

import re
from collections.abc import Callable, Mapping
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from bgtool.data.containers import open_file
from bgtool.errors import BgtoolError

NONLINEARITIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {"relu": lambda x: np.maximum(x, 0), "tanh": np.tanh}
Bound = np.ndarray | float
LOG_STD_RANGE = (-20, 2)
D4RL_GROUP = "metadata/policy/"
WEIGHT_KEY = re.compile(r"\w*fc\w*/(weight|bias)|log_std|obs_mean|obs_std|clip_obs|nonlinearity")
REMEDY = "Give an .npz file of actor weights, or a D4RL file that has metadata/policy (see docs/tasks.md)."


class Actor:
    """Layers `fc0`, `fc1`, ... and a mean `last_fc`.

    With a `last_fc_log_std` head its samples are squashed by tanh, as in SAC; with a fixed `log_std` they are clipped.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = {key: value.astype(np.float32) for key, value in arrays.items() if value.dtype.kind in "fiu"}
        self._hidden = list(takewhile(lambda name: f"{name}/weight" in arrays, (f"fc{i}" for i in count())))
        nonlinearity = np.asarray(arrays.get("nonlinearity", "relu")).astype(str).item()
        if nonlinearity not in NONLINEARITIES:
            raise ValueError(f"its nonlinearity is {nonlinearity!r}, not one of {list(NONLINEARITIES)}")
        self._nonlinearity = NONLINEARITIES[nonlinearity]
        if broken := [key for key, value in self._arrays.items() if not np.isfinite(value).all()]:
            raise ValueError(f"{broken[0]} holds NaN or infinity")
        _, self.state_size = self._arrays["fc0/weight"].shape
        self.action_size, _ = self._arrays["last_fc/weight"].shape
        # One trial finds missing layers and shapes that don't fit together.
        trial = self.sample(np.zeros((1, self.state_size)), np.random.default_rng(0))
        if trial.shape != (1, self.action_size):
            raise ValueError("the shapes of its layers do not fit together")

    def _layer(self, name: str, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self._arrays[f"{name}/weight"].T + self._arrays[f"{name}/bias"]

    def sample(
        self, states: np.ndarray, random: np.random.Generator, low: Bound = -1.0, high: Bound = 1.0
    ) -> np.ndarray:
        arrays, features = self._arrays, states.astype(np.float32)
        if "obs_mean" in arrays:
            bound = arrays.get("clip_obs", np.inf)
            features = np.clip((features - arrays["obs_mean"]) / arrays["obs_std"], -bound, bound)
        for name in self._hidden:
            features = self._nonlinearity(self._layer(name, features))
        mean = self._layer("last_fc", features)
        noise = random.standard_normal(mean.shape, np.float32)
        if "log_std" in arrays:
            return np.clip(mean + np.exp(arrays["log_std"]) * noise, low, high)
        log_std = np.clip(self._layer("last_fc_log_std", features), *LOG_STD_RANGE)
        return (np.add(high, low) + np.subtract(high, low) * np.tanh(mean + np.exp(log_std) * noise)) / 2


class RandomActor:
    """Uniform within the env's bounds, and standard normal where it has none."""

    def __init__(self, action_size: int) -> None:
        self._action_size = action_size

    def sample(
        self, states: np.ndarray, random: np.random.Generator, low: Bound = -1.0, high: Bound = 1.0
    ) -> np.ndarray:
        shape, bounded = (len(states), self._action_size), np.isfinite(low) & np.isfinite(high)
        uniform = random.uniform(np.where(bounded, low, 0), np.where(bounded, high, 0), shape)
        return np.where(bounded, uniform, np.clip(random.standard_normal(shape), low, high))


Behaviour = Actor | RandomActor


def load_actor(path: Path) -> Actor:
    with open_file(path) as container:
        prefix = D4RL_GROUP if D4RL_GROUP + "fc0/weight" in container.arrays else ""
        keys = [key for key in container.arrays if key.startswith(prefix) and WEIGHT_KEY.fullmatch(key, len(prefix))]
        for key in keys:
            container.refuse_pickled(key)
        arrays = {key.removeprefix(prefix): container.read(key) for key in keys}
    try:
        return Actor(arrays)
    except KeyError as error:
        raise BgtoolError(f"{path} is not a policy: it lacks {error}. {REMEDY}") from None
    except ValueError as error:
        raise BgtoolError(f"{path} is not a usable policy: {error}. {REMEDY}") from None
