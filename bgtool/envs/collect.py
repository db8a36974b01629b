"""Datasets made in the simulator, under D4RL's keys."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bgtool import console
from bgtool.envs.antmaze import AntMaze
from bgtool.envs.antmaze_recipe import antmaze_episodes
from bgtool.envs.gym_recipe import gym_episodes
from bgtool.envs.maze2d import Maze2d
from bgtool.envs.maze2d_recipe import collect_maze2d, mean_controller_return
from bgtool.envs.pointmaze import PointMaze
from bgtool.envs.pointmaze_recipe import pointmaze_episodes
from bgtool.envs.policies import Behaviour, RandomActor, load_actor
from bgtool.envs.tasks import Task
from bgtool.errors import BgtoolError

Arrays = dict[str, np.ndarray]
RANDOM = Path("random")  # In place of a policy's file.


def collect(
    task: Task, rows: int | None = None, seed: int = 0, policies: Sequence[Path] = ()
) -> tuple[Arrays, dict[str, Any]]:
    """Exactly `rows` rows (by default, D4RL's number), and a JSON record of how they were made."""
    rows = task.rows if rows is None else rows
    if rows < max(1, len(policies)):
        raise BgtoolError(f"{rows} rows are too few to collect. Ask for at least {max(1, len(policies))}.")
    if seed < 0:
        raise BgtoolError(f"The seed is {seed}. Choose one that is not negative.")
    provenance: dict[str, Any] = {"env": task.name, "episode_limit": task.limit, "seed": seed}
    if task.observation_keys:
        provenance["observation_keys"] = list(task.observation_keys)
    limit = task.limit or rows

    if isinstance(task.world, Maze2d | PointMaze) and set(policies) - {RANDOM}:
        raise BgtoolError(f"{task.name}'s data comes from a waypoint controller, not from weights. Leave out --policy.")
    if isinstance(task.world, Maze2d) and not policies:
        with console.progress("Collecting", rows) as advance:
            arrays = collect_maze2d(task.world, limit, rows, seed, advance)
        return arrays, provenance | {"source": "recollected with D4RL's recipe"}
    if isinstance(task.world, PointMaze) and not policies:
        with console.progress("Collecting", rows) as advance:
            trips = pointmaze_episodes(task.world, rows, np.random.default_rng(seed), at_most(rows, advance))
            arrays = join(cut(trips, rows), rows)
        return arrays, provenance | {"source": "recollected with OGBench's recipe"}

    if not policies and task.name.endswith("-random"):
        policies = [RANDOM]
    if not policies:
        needed = "a goal-reaching walker" if isinstance(task.world, AntMaze) else "an actor"
        raise BgtoolError(
            f"Collecting {task.name} needs the weights of {needed}. Pass --policy FILE, or --policy random."
        )
    actors = [load_behaviour(task, path) for path in policies]
    shares = [len(range(index, rows, len(actors))) for index in range(len(actors))]
    with console.progress("Collecting", rows) as advance:
        randoms = np.random.default_rng(seed).spawn(len(actors))
        episodes = (
            episode
            for actor, share, random in zip(actors, shares, randoms, strict=True)
            for episode in cut(play(task, limit, actor, share, random, at_most(share, advance)), share)
        )
        arrays = join(episodes, rows)
    if isinstance(task.world, Maze2d):  # As in D4RL's files: for the row's own state.
        arrays["rewards"][:] = task.world.rewards(arrays["observations"])
    return arrays, provenance | {
        "source": "stand-in collected with "
        + ", ".join("random actions" if path == RANDOM else path.name for path in policies)
        + "; not D4RL's data",
        "policies": [{"file": path.name, "sha256": sha256(path)} for path in policies if path != RANDOM],
    }


def controller_return(task: Task, seeds: Sequence[int]) -> float:
    """The mean return of Maze2d's noiseless shortest-path controller, which is near the best reachable."""
    if not isinstance(task.world, Maze2d) or task.limit is None:
        raise BgtoolError(f"{task.name} has no controller. Only Maze2d tasks have one.")
    return mean_controller_return(task.world, task.limit, seeds)


def load_behaviour(task: Task, path: Path) -> Behaviour:
    if path == RANDOM:
        return RandomActor(task.action_size)
    actor = load_actor(path)
    if (actor.state_size, actor.action_size) != (task.state_size, task.action_size):
        raise BgtoolError(
            f"{path} maps {actor.state_size} inputs to {actor.action_size} actions, but {task.name} has "
            f"{task.state_size} and {task.action_size}. Choose a policy that was trained for this task."
        )
    return actor


def play(
    task: Task, limit: int, actor: Behaviour, rows: int, random: np.random.Generator, advance: Callable[[int], None]
) -> Iterator[Arrays]:
    if isinstance(task.world, AntMaze):
        return antmaze_episodes(task.world, limit, actor, rows, random, advance)
    return gym_episodes(task, limit, actor, rows, random, advance)


def at_most(total: int, advance: Callable[[int], None]) -> Callable[[int], None]:
    """Keep the rows that are simulated past the end of a share off the progress bar."""

    def bounded(count: int) -> None:
        nonlocal total
        advance(min(count, total))
        total = max(0, total - count)

    return bounded


def cut(episodes: Iterable[Arrays], rows: int) -> Iterator[Arrays]:
    """The first `rows` rows of the episodes."""
    for episode in episodes:
        if rows > 0:
            yield {key: column[:rows] for key, column in episode.items()}
        rows -= len(episode["rewards"])


def join(episodes: Iterable[Arrays], rows: int) -> Arrays:
    """Lay episodes end to end, with a timeout on each last row that is not terminal."""
    arrays, end = {"timeouts": np.zeros(rows, bool)}, 0
    for episode in episodes:
        begin, end = end, end + len(episode["rewards"])
        for key, column in episode.items():
            if key not in arrays:
                arrays[key] = np.empty((rows, *column.shape[1:]), bool if column.dtype == bool else np.float32)
            arrays[key][begin:end] = column
        arrays["timeouts"][end - 1] = not episode["terminals"][-1]
    return arrays


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
