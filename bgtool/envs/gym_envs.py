"""Gymnasium environments as tasks: the locomotion ones, any registered id, and a Minari dataset's own."""

import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from bgtool.data.nested import leaves
from bgtool.envs.batched import BatchedEnv, Step
from bgtool.envs.gym_states import ANGLES, Setter, find_setter, set_planar
from bgtool.envs.simulator import load_mujoco, with_d4rl_margins
from bgtool.errors import BgtoolError

# Packages that register envs, by how those ids begin. A fixed list, since an id may come from a file.
ENV_PACKAGES = {"gym_pusht/": "gym_pusht"}


class CannotMake(BgtoolError):
    """Gymnasium failed to build an env."""


def register_robotics() -> None:
    if find_spec("gymnasium_robotics"):
        import_module("gymnasium_robotics")


def register(env_id: str) -> str:
    """Import what registers this id, and return its name in the registry. A `module:Env-v0` must be the user's."""
    import gymnasium

    module, _, name = env_id.rpartition(":")
    if module:
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.append(here)  # Last, so that no file there hides an installed package.
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            if error.name != module:
                raise
            raise ImportError(f"{error}. Install it, or run bgtool in the folder that holds {module}.py") from None
    elif name not in gymnasium.registry:
        if package := next((package for start, package in ENV_PACKAGES.items() if name.startswith(start)), None):
            import_module(package)
        else:
            register_robotics()
    return name


@dataclass(frozen=True)
class Registered:
    """Makes the env with this id. The module of a `module:Env-v0` is imported, so such an id must be the user's."""

    env_id: str

    def __call__(self, **options: Any) -> Any:
        import gymnasium

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")  # D4RL's data needs v4.
            return gymnasium.make(register(self.env_id), **options)


def flatten(observation: Any, keys: Sequence[str]) -> np.ndarray:
    if not keys:
        return np.ravel(observation)
    parts = leaves(observation)
    return np.concatenate([np.ravel(parts[key]) for key in keys])


@dataclass(frozen=True)
class GymWorld:
    create: Callable[..., Any]
    observation_keys: tuple[str, ...] = ()
    setter: Setter | None = None
    is_d4rl: bool = False

    @property
    def is_planar(self) -> bool:
        return self.setter is set_planar

    def open(self) -> Any:
        load_mujoco()
        env = self.create(max_episode_steps=-1, disable_env_checker=True)
        if self.is_d4rl:
            with_d4rl_margins(env.unwrapped.model)
        return env

    def make(self, count: int) -> "GymEnv":
        return GymEnv(self, count)

    def model(self) -> Any:
        with closing(self.open()) as env:
            return env.unwrapped.model

    def replay(self, states: np.ndarray, actions: np.ndarray, claimed: np.ndarray) -> Step:
        """NaN for a row whose observation hides its true state."""
        assert self.setter is not None
        following, rewards = np.full(states.shape, np.nan), np.full(len(states), np.nan)
        ends, keys = np.zeros(len(states), bool), self.observation_keys or ("",)
        with closing(self.open()) as env:
            body, first = env.unwrapped, leaves(env.reset(seed=0)[0])
            cuts = np.cumsum([np.size(first[key]) for key in keys])[:-1]
            for row, action in enumerate(np.clip(actions, env.action_space.low, env.action_space.high)):
                here, there = (dict(zip(keys, np.split(each[row], cuts), strict=True)) for each in (states, claimed))
                if self.setter(body, here, action, there):
                    observation, rewards[row], ends[row], *_ = body.step(action)
                    following[row] = flatten(observation, self.observation_keys)
        for column in ANGLES.get(self.setter, ()):
            following[:, column] += 2 * np.pi * np.rint((claimed - following)[:, column] / (2 * np.pi))
        return following, rewards, ends


@dataclass(frozen=True)
class Description:
    world: GymWorld
    limit: int | None
    state_size: int
    action_size: int


def describe(name: str, create: Callable[..., Any], observation_keys: Sequence[str]) -> Description:
    """Make the env once, to learn its sizes and check that bgtool can drive it."""
    from gymnasium.spaces import Box

    load_mujoco()
    try:
        env = create(disable_env_checker=True)
    except Exception as error:  # An env's own code runs here, and may raise anything.
        raise CannotMake(f"Gymnasium could not make {name}: {str(error).rstrip('.') or repr(error)}.") from error
    with closing(env):
        if not isinstance(env.action_space, Box):
            raise BgtoolError(f"{name} has actions {env.action_space}. Choose an env with continuous (Box) actions.")
        spaces = leaves(env.observation_space)
        keys = tuple(observation_keys or sorted(filter(None, spaces)))
        if missing := [key for key in keys if key not in spaces]:
            raise BgtoolError(f"The data observes {missing}, but {name} does not. Choose the env that made the data.")
        used = [spaces[key] for key in keys or spaces]
        if any(space.shape is None or len(space.shape) > 2 for space in used):
            raise BgtoolError(f"{name} observes {env.observation_space}. Choose an env that observes state vectors.")
        state_size = sum(int(np.prod(space.shape)) for space in used)
        world = GymWorld(create, keys, find_setter(env, keys, state_size))
        limit = env.spec.max_episode_steps
        return Description(world, limit and int(limit), state_size, int(np.prod(env.action_space.shape)))


class GymEnv(BatchedEnv):
    """One Gymnasium env for each episode. Actions are clipped to the env's bounds."""

    def __init__(self, world: GymWorld, count: int) -> None:
        self._world = world
        self._envs = {0: world.open()}
        self._space = self._envs[0].action_space
        super().__init__(count, self._space.low.size)
        self.low, self.high = self._space.low.ravel(), self._space.high.ravel()

    def close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()

    def _start(self, slot: int, seed: int) -> np.ndarray:
        if slot not in self._envs:
            self._envs[slot] = self._world.open()
        self.truncated[slot] = False
        return flatten(self._envs[slot].reset(seed=seed)[0], self._world.observation_keys)

    def _advance(self, slots: np.ndarray, states: np.ndarray, actions: np.ndarray) -> Step:
        actions = np.clip(actions, self.low, self.high).astype(self._space.dtype).reshape(-1, *self._space.shape)
        following, rewards, finished = np.empty_like(states), np.empty(len(slots)), np.empty(len(slots), bool)
        for row, slot in enumerate(slots.tolist()):
            observation, rewards[row], terminated, truncated, _ = self._envs[slot].step(actions[row])
            following[row] = flatten(observation, self._world.observation_keys)
            finished[row], self.truncated[slot] = terminated or truncated, truncated and not terminated
        return following, rewards, finished
