"""The datasets that the field benchmark makes with small noisy controllers, for envs that have no public file."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import gymnasium
import numpy as np

from bgtool.data.write import write_dataset
from bgtool.envs.layouts import UMAZE
from bgtool.files import atomic

KEYS = "observations", "actions", "next_observations", "rewards", "terminals", "timeouts"
Controller = Callable[[np.ndarray], float]


def record(
    path: Path, env_id: str, rows: int, seed: int, new_controller: Callable[[np.random.Generator], Controller]
) -> None:
    """Whole episodes, each with a controller of its own, until there are `rows` rows."""
    random, env, steps = np.random.default_rng(seed), gymnasium.make(env_id, disable_env_checker=True), []
    bound = float(env.action_space.high[0])
    while len(steps) < rows:
        state, controller, ended = env.reset(seed=int(random.integers(2**31)))[0], new_controller(random), False
        while not ended:
            action = np.array([min(max(controller(state), -bound), bound)], np.float32)
            following, reward, terminal, timeout, _ = env.step(action)
            steps.append((state, action, following, np.float32(reward), terminal, timeout and not terminal))
            state, ended = following, terminal or timeout
    columns = {key: np.array(column) for key, column in zip(KEYS, zip(*steps, strict=True), strict=True)}
    write_dataset(path, columns, {"env": env_id, "episode_limit": env.spec.max_episode_steps, "seed": seed})


def pendulum(path: Path, rows: int, seed: int) -> None:
    """Half the episodes are random. The others pump the pendulum up and balance it, with much noise."""

    def new_controller(random: np.random.Generator) -> Controller:
        def swing_up(state: np.ndarray) -> float:
            angle, speed = np.arctan2(state[1], state[0]), state[2]
            missing_energy = 15 * (1 - state[0]) - speed**2 / 2
            torque = -9 * angle - 2 * speed if abs(angle) < 0.55 else np.copysign(2, speed * missing_energy)
            return min(max(torque, -2), 2) + random.normal(0, 1.5)

        return swing_up if random.random() < 0.5 else lambda state: random.uniform(-2, 2)

    record(path, "Pendulum-v1", rows, seed, new_controller)


def mountain_car(path: Path, rows: int, seed: int) -> None:
    """A noisy push along the car's velocity, of a strength drawn for each episode. A fifth have only the noise."""

    def new_controller(random: np.random.Generator) -> Controller:
        strength = random.uniform(0.1, 0.6) * (random.random() > 0.2)
        return lambda state: np.copysign(strength, state[1]) + random.normal(0, 0.6)

    record(path, "MountainCarContinuous-v0", rows, seed, new_controller)


def changing_goal(path: Path, rows: int, seed: int) -> None:
    """A Minari set like D4RL/pointmaze: one run, cut and given a new goal at each arrival. It is scored on one goal."""
    import gymnasium_robotics
    import minari
    from minari.data_collector import EpisodeBuffer

    gymnasium.register_envs(gymnasium_robotics)
    env = gymnasium.make("PointMaze_UMaze-v3", reset_target=True, max_episode_steps=rows, disable_env_checker=True)
    maze, random = env.unwrapped.maze, np.random.default_rng(seed)
    routes = {cell: UMAZE.steps_towards(cell) for cell in UMAZE.free}

    def cell_at(place: np.ndarray) -> tuple[int, int]:
        row, column = maze.cell_xy_to_rowcol(place)
        return int(row), int(column)

    seen, actions, rewards, episodes = [env.reset(seed=seed)[0]], [], [], []
    waypoint = seen[0]["achieved_goal"]
    for step in range(rows):
        (place, velocity), goal = np.split(seen[-1]["observation"], 2), env.unwrapped.goal
        if not actions or np.linalg.norm(waypoint - place) < 0.15:
            ahead = routes[cell_at(goal)][cell_at(place)]
            centre = maze.cell_rowcol_to_xy(np.array(ahead))
            waypoint = goal if ahead == cell_at(goal) else centre - random.uniform(0, 0.2, 2)
        actions.append((10 * (waypoint - place) - velocity + random.normal(0, 0.5, 2)).clip(-1, 1).astype(np.float32))
        observation, reward, *_, info = env.step(actions[-1])
        seen.append(observation)
        rewards.append(reward)
        if info["success"] or step == rows - 1:
            last = np.arange(len(actions)) == len(actions) - 1
            episodes.append(
                EpisodeBuffer(
                    observations={key: np.array([each[key] for each in seen]) for key in observation},
                    actions=np.array(actions),
                    rewards=rewards,
                    terminations=[False] * len(last),
                    truncations=last.tolist(),
                )
            )
            seen, actions, rewards = [observation], [], []

    one_goal = [[{"#": 1, ".": 0, "G": "g"}[symbol] for symbol in row] for row in UMAZE.rows]
    evaluation = gymnasium.make("PointMaze_UMaze-v3", maze_map=one_goal, max_episode_steps=300)
    with (
        atomic(path) as partial,
        TemporaryDirectory(dir=path.parent.resolve()) as root,
        patch.dict(os.environ, MINARI_DATASETS_PATH=root),
        warnings.catch_warnings(action="ignore"),  # Minari asks for an author and a link.
    ):
        minari.create_dataset_from_buffers("changing-goal-v0", episodes, env=env, eval_env=evaluation)
        Path(root, "changing-goal-v0").rename(partial)
