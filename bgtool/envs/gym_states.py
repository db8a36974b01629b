"""Put a Gymnasium env into an observed state. Gymnasium has no call for that, so each kind of env needs its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

Parts = dict[str, np.ndarray]  # An observation by key; a plain one has the key "".
# Takes the bare env, an observation, its action and its claimed successor. False if the true state is hidden.
Setter = Callable[[Any, Parts, np.ndarray, Parts], bool]

SPEED_CLIP = 10.0  # Hopper and Walker2d report any higher speed as this one.


def planar_poses(states: np.ndarray) -> np.ndarray:
    """The qpos of each observation, placed at distance 0."""
    return np.insert(states[..., : states.shape[-1] // 2], 0, 0, axis=-1)


def set_planar(body: Any, state: Parts, action: np.ndarray, claimed: Parts) -> bool:
    """These bodies move in a plane, and observe all of qpos and qvel but the distance that they have covered."""
    speeds = state[""][len(state[""]) // 2 :]
    body.set_state(planar_poses(state[""]), speeds)
    return "half_cheetah" in type(body).__module__ or np.abs(speeds).max() < SPEED_CLIP


def set_pendulum(body: Any, state: Parts, action: np.ndarray, claimed: Parts) -> bool:
    cosine, sine, speed = state[""]
    body.state = np.array([np.arctan2(sine, cosine), speed])
    return True


def set_mountain_car(body: Any, state: Parts, action: np.ndarray, claimed: Parts) -> bool:
    body.state = state[""].copy()
    return True


def set_point_maze(body: Any, state: Parts, action: np.ndarray, claimed: Parts) -> bool:
    body.point_env.set_state(*np.split(state["observation"], 2))
    body.goal = state["desired_goal"].copy()
    return True


def set_push_t(body: Any, state: Parts, action: np.ndarray, claimed: Parts) -> bool:
    """The pusher's velocity is not observed. It gets the one that takes it to its claimed place, to test the block."""
    offset, speed = np.eye(2)  # The pusher's distance from its target, and its speed, as multiples of the first ones.
    for _ in range(round(1 / (body.dt * body.control_hz))):
        speed = speed - (body.k_p * offset + body.k_v * speed) * body.dt
        offset = offset + speed * body.dt
    here, there = state[""], claimed[""]
    body.reset(seed=0)  # Pymunk remembers contacts.
    body.agent.position = tuple(here[:2])
    body.agent.velocity = tuple((there[:2] - action - offset[0] * (here[:2] - action)) / offset[1])
    body.block.angle = here[4]  # First, since turning the block moves its origin.
    body.block.position = tuple(here[2:4])
    body.block.velocity, body.block.angular_velocity = (0, 0), 0
    return True


PLANAR_BODIES = tuple(f"gymnasium.envs.mujoco.{body}_v" for body in ("hopper", "walker2d", "half_cheetah"))
# By the module of the env's class, with the observation keys that the setter reads.
SETTERS: dict[str, tuple[Setter, set[str]]] = {
    "gymnasium.envs.classic_control.pendulum": (set_pendulum, {""}),
    "gymnasium.envs.classic_control.continuous_mountain_car": (set_mountain_car, {""}),
    "gymnasium_robotics.envs.maze.point_maze": (set_point_maze, {"observation", "desired_goal"}),
    "gym_pusht.envs.pusht": (set_push_t, {""}),
}
# The columns that hold an angle, which wraps round.
ANGLES: dict[Setter, list[int]] = {set_push_t: [4]}


def find_setter(env: Any, keys: tuple[str, ...], state_size: int) -> Setter | None:
    body = env.unwrapped
    if env.spec.additional_wrappers:
        return None
    if type(body).__module__.startswith(PLANAR_BODIES):
        return set_planar if state_size == body.model.nq + body.model.nv - 1 else None
    setter, needed = SETTERS.get(type(body).__module__, (None, set()))
    return setter if needed <= set(keys or [""]) else None
