"""D4RL's AntMaze, rebuilt on MuJoCo. A state is qpos (15) and qvel (14); x runs along columns and y along rows."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bgtool.envs.batched import BatchedEnv, Step
from bgtool.envs.layouts import Cell, Layout
from bgtool.envs.simulator import load_mujoco, with_d4rl_margins

STATE_SIZE, ACTION_SIZE, POSE_SIZE = 29, 8, 15
CELL_WIDTH, WALL_HEIGHT = 4.0, 2.0
START_CELL = (1, 1)
GOAL_RADIUS = 0.5
GOAL_SCATTER = (1.0, 0.5)  # On each axis a goal lies past its cell's centre by one uniform draw of each width.
FRAME_SKIP = 5
THREADS = min(os.cpu_count() or 1, 16)  # A step is long, and MuJoCo takes it without the GIL.


def centres(cells: ArrayLike) -> np.ndarray:
    """The (x, y) of each (row, column)."""
    return (np.asarray(cells) - START_CELL)[..., ::-1] * CELL_WIDTH


def wall_boxes(layout: Layout) -> np.ndarray:
    middles = centres(layout.cells("#"))
    return np.hstack([middles - CELL_WIDTH / 2, middles + CELL_WIDTH / 2])


def cells_at(positions: np.ndarray) -> list[Cell]:
    cells = np.rint(positions[:, ::-1] / CELL_WIDTH).astype(int) + START_CELL
    return [(row, column) for row, column in cells.tolist()]


def draw_goal(cell: Cell, random: np.random.Generator) -> np.ndarray:
    return centres(cell) + random.uniform(0, GOAL_SCATTER, (2, 2)).sum(1)


def has_reached(states: np.ndarray, goals: np.ndarray) -> np.ndarray:
    return np.linalg.norm(states[..., :2] - goals, axis=-1) <= GOAL_RADIUS


@dataclass(frozen=True)
class AntMaze:
    layout: Layout
    # How the task's data is collected. Evaluation always runs from the start cell to the goal cell.
    many_starts: bool = False
    many_goals: bool = False

    @property
    def walls(self) -> np.ndarray:
        return wall_boxes(self.layout)

    @property
    def goal(self) -> np.ndarray:
        """The mean of the goals that episodes draw. Collected rewards are labelled against it."""
        return centres(self.layout.goal) + sum(GOAL_SCATTER) / 2

    def model(self) -> Any:
        """Gymnasium's ant with D4RL's timestep, motors and soft contacts, among the walls."""
        mujoco = load_mujoco()
        spec = mujoco.MjSpec.from_string((files("gymnasium.envs") / "mujoco/assets/ant.xml").read_text())
        half_size = CELL_WIDTH / 2, CELL_WIDTH / 2, WALL_HEIGHT / 2
        for x, y in centres(self.layout.cells("#")):
            spec.worldbody.add_geom(
                type=mujoco.mjtGeom.mjGEOM_BOX,
                pos=(x, y, WALL_HEIGHT / 2),
                size=half_size,
                conaffinity=1,
                rgba=(0.55, 0.55, 0.6, 1),
            )
        model = spec.compile()
        model.opt.timestep = 0.02
        model.actuator_gear[:, 0] = 30
        model.geom_solref[:] = 0.02, 1
        model.geom_solimp[:, :3] = 0.8, 0.8, 0.01
        return with_d4rl_margins(model)

    def make(self, count: int) -> "AntMazeEnv":
        return AntMazeEnv(self, count)

    def replay(self, states: np.ndarray, actions: np.ndarray, claimed: np.ndarray) -> Step:
        following = Ant(self).step_rows(states, actions)
        reached = has_reached(following, self.goal)
        return following, reached.astype(np.float64), reached


class Ant:
    """The simulator. A step depends on the state and the action alone, so episodes can share it in any order."""

    def __init__(self, maze: AntMaze) -> None:
        mujoco = load_mujoco()
        self._model = maze.model()
        self._workspaces = [mujoco.MjData(self._model) for _ in range(THREADS)]
        self._pool = ThreadPoolExecutor(THREADS)
        self._step = mujoco.mj_step

    def start(self, random: np.random.Generator) -> np.ndarray:
        pose = self._model.qpos0 + random.uniform(-0.1, 0.1, POSE_SIZE)
        return np.concatenate([pose, random.normal(0, 0.1, STATE_SIZE - POSE_SIZE)])

    def step_rows(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        shares = (np.array_split(rows, len(self._workspaces)) for rows in (states, actions))
        return np.concatenate(list(self._pool.map(self._step_share, self._workspaces, *shares)))

    def _step_share(self, data: Any, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        following = np.empty(states.shape)
        for state, action, result in zip(states, actions, following, strict=True):
            data.qpos, data.qvel, data.ctrl = state[:POSE_SIZE], state[POSE_SIZE:], action
            data.qacc_warmstart[:] = 0
            self._step(self._model, data, FRAME_SKIP)
            result[:POSE_SIZE], result[POSE_SIZE:] = data.qpos, data.qvel
        return following


class AntMazeEnv(BatchedEnv):
    def __init__(self, maze: AntMaze, count: int) -> None:
        super().__init__(count, ACTION_SIZE)
        self._goal_cell = maze.layout.goal
        self._ant = Ant(maze)
        self.goals = np.zeros((count, 2))

    def _start(self, slot: int, seed: int) -> np.ndarray:
        random = np.random.default_rng(seed)
        self.goals[slot] = draw_goal(self._goal_cell, random)
        return self._ant.start(random)

    def _advance(self, slots: np.ndarray, states: np.ndarray, actions: np.ndarray) -> Step:
        following = self._ant.step_rows(states, actions)
        reached = has_reached(following, self.goals[slots])
        return following, reached.astype(np.float64), reached
