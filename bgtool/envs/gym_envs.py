"""Gymnasium environments as tasks: the locomotion ones, any registered id, and a Minari dataset's own."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from bgtool.data.nested import leaves
from bgtool.envs.batched import BatchedEnv, Step
from bgtool.envs.simulator import load_mujoco
from bgtool.errors import BgtoolError

# These bodies move in a plane, and observe all of qpos and qvel but the distance that they have covered.
PLANAR_BODIES = tuple(f"gymnasium.envs.mujoco.{body}_v" for body in ("hopper", "walker2d", "half_cheetah"))
# Hopper and Walker2d report any higher speed as this one.
SPEED_CLIP = 10.0


class CannotMake(BgtoolError):
    """Gymnasium failed to build an env."""


def register_robotics() -> None:
    if find_spec("gymnasium_robotics"):
        import_module("gymnasium_robotics")


@dataclass(frozen=True)
class Registered:
    """Makes the env with this id. Gymnasium imports the module of a `module:Env-v0`, so the id must be the user's."""

    env_id: str

    def __call__(self, **options: Any) -> Any:
        import gymnasium

        if self.env_id not in gymnasium.registry and ":" not in self.env_id:
            register_robotics()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")  # D4RL's data needs v4.
            return gymnasium.make(self.env_id, **options)


def flatten(observation: Any, keys: Sequence[str]) -> np.ndarray:
    if not keys:
        return np.ravel(observation)
    parts = leaves(observation)
    return np.concatenate([np.ravel(parts[key]) for key in keys])


@dataclass(frozen=True)
class GymWorld:
    create: Callable[..., Any]
    observation_keys: tuple[str, ...] = ()
    is_planar: bool = False

    def open(self) -> Any:
        load_mujoco()
        return self.create(max_episode_steps=-1, disable_env_checker=True)

    def make(self, count: int) -> "GymEnv":
        return GymEnv(self, count)

    def model(self) -> Any:
        with closing(self.open()) as env:
            return env.unwrapped.model

    def replay(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Next states and rewards of a planar body; NaN for a row whose clipped speeds hide its true state."""
        following, rewards = np.full(states.shape, np.nan), np.full(len(states), np.nan)
        with closing(self.open()) as env:
            body = env.unwrapped
            poses, speeds = planar_poses(states), states[:, states.shape[1] // 2 :]
            clips_speeds = "half_cheetah" not in type(body).__module__
            for row in np.flatnonzero(~(clips_speeds & (np.abs(speeds) >= SPEED_CLIP).any(1))):
                body.set_state(poses[row], speeds[row])
                following[row], rewards[row], *_ = body.step(np.clip(actions[row], -1, 1))
        return following, rewards


def planar_poses(states: np.ndarray) -> np.ndarray:
    """The qpos of each observation, placed at distance 0."""
    return np.pad(states[:, : states.shape[1] // 2], ((0, 0), (1, 0)))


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
        raise CannotMake(f"Gymnasium could not make {name}: {str(error).rstrip('.')}.") from error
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
        body = env.unwrapped
        is_planar = (
            type(body).__module__.startswith(PLANAR_BODIES)
            and not env.spec.additional_wrappers
            and state_size == body.model.nq + body.model.nv - 1
        )
        world = GymWorld(create, keys, is_planar)
        return Description(world, env.spec.max_episode_steps, state_size, int(np.prod(env.action_space.shape)))


class GymEnv(BatchedEnv):
    """One Gymnasium env for each episode. Actions are clipped to the env's bounds."""

    def __init__(self, world: GymWorld, count: int) -> None:
        self._world = world
        self._envs = {0: world.open()}
        self._space = self._envs[0].action_space
        self.low, self.high = self._space.low.ravel(), self._space.high.ravel()
        self.truncated = np.zeros(count, bool)  # Which finished episodes the env itself cut short.
        super().__init__(count, len(self.low))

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
