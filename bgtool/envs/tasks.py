"""Tasks by name: an env, its episode limit and its reference scores."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bgtool.envs import antmaze, layouts, minari_env
from bgtool.envs.antmaze import AntMaze
from bgtool.envs.batched import BatchedEnv
from bgtool.envs.gym_envs import CannotMake, GymWorld, Registered, describe
from bgtool.envs.gym_states import set_planar
from bgtool.envs.maze2d import Maze2d
from bgtool.envs.pointmaze import PointMaze
from bgtool.errors import BgtoolError

MILLION = 1_000_000
LAYOUT_PREFIX, MINARI_PREFIX = "maze2d:", "minari:"


@dataclass(frozen=True)
class Task:
    name: str  # `resolve_task` accepts it again.
    limit: int | None
    state_size: int
    action_size: int
    reference: tuple[float, float] | None  # The returns (on OGBench, the successes) that score 0 and 100.
    world: Maze2d | AntMaze | PointMaze | GymWorld = field(repr=False, compare=False)
    rows: int = MILLION  # The size of a collected dataset, by default.

    def score(self, returns: ArrayLike, limit: int | None = None) -> Any:
        """Normalised scores in the shape of `returns`, never clipped; raw returns where there is no reference."""
        returns = np.asarray(returns, np.float64)[()]
        if isinstance(self.world, PointMaze):  # Only an episode that reaches the goal has a step that costs nothing.
            return 100.0 * (returns > -(limit or self.limit or 0))
        if self.reference is None:
            return returns
        low, high = self.reference
        return 100 * (returns - low) / (high - low)

    def make(self, count: int) -> BatchedEnv:
        return self.world.make(count)

    @property
    def can_replay(self) -> bool:
        return not isinstance(self.world, GymWorld) or self.world.setter is not None

    @property
    def walls(self) -> np.ndarray | None:
        """Boxes (x0, y0, x1, y1) in the first two coordinates of an observation."""
        return None if isinstance(self.world, GymWorld) else self.world.walls

    @property
    def goal(self) -> np.ndarray | None:
        return None if isinstance(self.world, GymWorld) else self.world.goal

    @property
    def observation_keys(self) -> tuple[str, ...]:
        """The order in which a dict observation is flattened."""
        return self.world.observation_keys if isinstance(self.world, GymWorld) else ()


def maze2d_tasks() -> Iterator[Task]:
    for size, layout, limit, rows, sparse, dense in (
        ("umaze", layouts.UMAZE, 300, MILLION, (23.85, 161.86), (68.537689, 193.662856)),
        ("medium", layouts.MEDIUM, 600, 2 * MILLION, (13.13, 277.39), (44.264742, 297.455255)),
        ("large", layouts.LARGE, 800, 4 * MILLION, (6.7, 273.99), (30.569041, 303.485738)),
    ):
        yield Task(f"maze2d-{size}", limit, 4, 2, sparse, Maze2d(layout), rows)
        yield Task(f"maze2d-{size}-dense", limit, 4, 2, dense, Maze2d(layout, dense=True), rows)


def antmaze_tasks() -> Iterator[Task]:
    for name, limit, maze in (
        ("umaze", 700, AntMaze(layouts.ANT_UMAZE)),
        ("umaze-diverse", 700, AntMaze(layouts.ANT_UMAZE, many_starts=True, many_goals=True)),
        ("medium-play", 1000, AntMaze(layouts.MEDIUM, many_starts=True)),
        ("medium-diverse", 1000, AntMaze(layouts.MEDIUM, many_starts=True, many_goals=True)),
        ("large-play", 1000, AntMaze(layouts.LARGE, many_starts=True)),
        ("large-diverse", 1000, AntMaze(layouts.LARGE, many_starts=True, many_goals=True)),
    ):
        yield Task(f"antmaze-{name}", limit, antmaze.STATE_SIZE, antmaze.ACTION_SIZE, (0.0, 1.0), maze)


# Each task's start cell and goal cell.
POINTMAZE_ROUTES = {
    "medium": [((1, 1), (6, 6)), ((6, 1), (1, 6)), ((5, 3), (4, 2)), ((6, 5), (6, 1)), ((2, 6), (1, 1))],
    "large": [((1, 1), (7, 10)), ((5, 4), (7, 1)), ((7, 4), (1, 10)), ((3, 8), (5, 4)), ((1, 1), (5, 4))],
    "giant": [((1, 1), (10, 14)), ((1, 14), (10, 1)), ((8, 14), (1, 1)), ((8, 3), (5, 12)), ((5, 9), (3, 8))],
}


def pointmaze_tasks() -> Iterator[Task]:
    for size, layout in ("medium", layouts.MEDIUM), ("large", layouts.LARGE), ("giant", layouts.GIANT):
        for recipe, length in ("stitch", 200), ("navigate", 2000 if size == "giant" else 1000):
            for number, (start, goal) in enumerate(POINTMAZE_ROUTES[size], 1):
                maze = PointMaze(layout, start, goal, recipe == "stitch", length)
                yield Task(f"pointmaze-{size}-{recipe}-task{number}", 1000, 2, 2, (0.0, 1.0), maze)


def locomotion_tasks() -> Iterator[Task]:
    for body, state_size, action_size, reference, replay_rows in (
        ("HalfCheetah", 17, 6, (-280.178953, 12135.0), 202_000),
        ("Hopper", 11, 3, (-20.272305, 3234.3), 402_000),
        ("Walker2d", 17, 6, (1.629008, 4592.3), 302_000),
    ):
        env_id = f"{body}-v4"
        world = GymWorld(Registered(env_id), setter=set_planar, is_d4rl=True)
        sizes = {"medium-replay": replay_rows, "medium-expert": 2 * MILLION}
        for quality in "medium", "medium-replay", "medium-expert", "expert", "random":
            name, rows = f"{body.lower()}-{quality}", sizes.get(quality, MILLION)
            yield Task(name, 1000, state_size, action_size, reference, world, rows)
        yield Task(env_id, 1000, state_size, action_size, reference, world)


BUILTIN_TASKS = {
    task.name: task for task in (*maze2d_tasks(), *antmaze_tasks(), *pointmaze_tasks(), *locomotion_tasks())
}
PAPER_TASKS = tuple(
    name for name in BUILTIN_TASKS if re.fullmatch(r"(?!.*dense|antmaze-large|point).*(maze|medium).*", name)
)
STOCK_ANTMAZE_FILES = {
    "ant_maze_u-maze_noisy_multistart_false_multigoal_false": "antmaze-umaze",
    "ant_maze_u-maze_noisy_multistart_true_multigoal_true": "antmaze-umaze-diverse",
    "ant_maze_big-maze_noisy_multistart_true_multigoal_false": "antmaze-medium-play",
    "ant_maze_big-maze_noisy_multistart_true_multigoal_true": "antmaze-medium-diverse",
    "ant_maze_hardest-maze_noisy_multistart_true_multigoal_false": "antmaze-large-play",
    "ant_maze_hardest-maze_noisy_multistart_true_multigoal_true": "antmaze-large-diverse",
}
OGBENCH_ID = re.compile(r"pointmaze-(\w+)(-stitch|-navigate)?-singletask(-task\d)?(-v0)?")


def layout_task(text: str, origin: str) -> Task:
    """A user's own Maze2d. Its name spells out the layout, so that datasets and policies need no other file."""
    layout = layouts.parse_layout(text, origin)
    limit = max(300, 50 * layout.longest_path())
    rows = int(np.clip(80_000 * len(layout.free), MILLION, 8 * MILLION))
    return Task(LAYOUT_PREFIX + ",".join(layout.rows), limit, 4, 2, None, Maze2d(layout), rows)


def builtin_task(name: str) -> Task | None:
    """The task that bgtool itself defines under this name. Safe on a file's text: it imports and opens nothing."""
    if name.startswith(LAYOUT_PREFIX + "#"):
        return layout_task(name.removeprefix(LAYOUT_PREFIX).replace(",", "\n"), "The env's name")
    plain = name.lower().replace("_", "-")
    if ogbench := OGBENCH_ID.fullmatch(plain):
        plain = f"pointmaze-{ogbench[1]}{ogbench[2] or '-navigate'}{ogbench[3] or '-task1'}"
    # Maze2d's v0 tasks have other limits and reference scores than v1.
    suffix = r"(-sparse)?(-v[12])?$" if plain.startswith("maze2d") else r"-v[012]$"
    return BUILTIN_TASKS.get(name) or BUILTIN_TASKS.get(re.sub(suffix, "", plain))


def task_from_file_name(path: Path, state_size: int, action_size: int) -> Task | None:
    """The task that a D4RL-style file name stands for, if its dimensions are the file's."""
    stem = Path(path).stem
    stock_name = re.sub(r"_sparse(_fixed)?$", "", stem.lower())
    task = builtin_task(STOCK_ANTMAZE_FILES.get(stock_name, stem))
    return task if task and (task.state_size, task.action_size) == (state_size, action_size) else None


def gym_task(
    name: str, create: Callable[..., Any], observation_keys: Sequence[str], reference: tuple[float, float] | None
) -> Task:
    found = describe(name, create, observation_keys)
    usable = reference is not None and np.isfinite(reference).all() and reference[0] < reference[1]
    return Task(name, found.limit, found.state_size, found.action_size, reference if usable else None, found.world)


def minari_task(
    folder: Path,
    observation_keys: Sequence[str] = (),
    reference: tuple[float, float] | None = None,
    trusted: bool = False,
) -> Task:
    """A Minari dataset's evaluation env. Unless `trusted`, it must be Gymnasium's or Gymnasium-Robotics' own."""
    folder = Path(folder).resolve()
    create, own_reference = minari_env.open_env(folder, trusted)
    prefix = minari_env.TRUSTED_PREFIX if trusted else MINARI_PREFIX
    return gym_task(f"{prefix}{folder}", create, observation_keys, reference or own_reference)


def resolve_task(name: str, observation_keys: Sequence[str] = ()) -> Task:
    """The task that the user named. This may import a module or read a file, so never pass it a dataset's text."""
    if task := builtin_task(name):
        return task
    for prefix, trusted in (MINARI_PREFIX, False), (minari_env.TRUSTED_PREFIX, True):
        if name.startswith(prefix):
            return minari_task(Path(name.removeprefix(prefix)), observation_keys, trusted=trusted)
    if os.path.isfile(name):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return layout_task(read_layout(Path(name)), name)
    try:
        return gym_task(name, Registered(name), observation_keys, None)
    except CannotMake as error:
        close = get_close_matches(name, BUILTIN_TASKS, n=3, cutoff=0.7)
        raise BgtoolError(
            f"{name} is neither a built-in task nor a layout file, and {error} "
            f"Use a task such as {', '.join(close) or 'maze2d-large'}, a Gymnasium id, or module:Env-v0."
        ) from error


def read_layout(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(4 * layouts.LONGEST_SIDE**2)  # More than any layout, yet not a whole dataset.
    except OSError as error:
        raise BgtoolError(f"Could not read the layout {path}: {error.strerror}. Check its permissions.") from None
