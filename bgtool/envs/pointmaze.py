"""OGBench's point mazes, as its single-task envs have them. A state is (x, y), on the same grid as AntMaze's."""

from dataclasses import dataclass

import numpy as np

from bgtool.envs.antmaze import CELL_WIDTH, START_CELL, WALL_HEIGHT, centres, wall_boxes
from bgtool.envs.batched import BatchedEnv, Step
from bgtool.envs.layouts import Cell, Layout
from bgtool.envs.simulator import load_mujoco

STRIDE = 0.2  # How far a full action moves the point.
BODY_RADIUS = 0.7
GOAL_RADIUS = 1.0
SCATTER = 1.0  # A start lies within this of its cell's centre, on each axis.
FRAME_SKIP = 5
BODY_CORNERS = BODY_RADIUS * np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])

MODEL = f"""
<mujoco>
  <option timestep="0.02" integrator="RK4"><flag warmstart="disable"/></option>
  <default><geom friction="1 0.5 0.5" density="100"/></default>
  <worldbody>
    {{walls}}
    <body>
      <geom type="sphere" size="{BODY_RADIUS}" pos="0 0 {BODY_RADIUS}"/>
      <joint type="slide" axis="1 0 0"/>
      <joint type="slide" axis="0 1 0"/>
    </body>
  </worldbody>
</mujoco>
"""


def grid_index(positions: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each position. Beyond the maze, those of the nearest outer wall."""
    cells = np.clip(np.rint(positions[..., ::-1] / CELL_WIDTH) + START_CELL, 0, np.subtract(shape, 1)).astype(int)
    return cells[..., 0], cells[..., 1]


def scattered(cells: np.ndarray | Cell, random: np.random.Generator) -> np.ndarray:
    return centres(cells) + random.uniform(-SCATTER, SCATTER, np.shape(cells))


def has_reached(states: np.ndarray, goals: np.ndarray) -> np.ndarray:
    return np.linalg.norm(states - goals, axis=-1) <= GOAL_RADIUS


@dataclass(frozen=True)
class PointMaze:
    layout: Layout
    start_cell: Cell
    goal_cell: Cell
    # How the task's data is collected: short trips (stitch), or runs from goal to goal (navigate).
    stitch: bool
    trip_length: int

    @property
    def walls(self) -> np.ndarray:
        return wall_boxes(self.layout)

    @property
    def goal(self) -> np.ndarray:
        return centres(self.goal_cell)

    def outcomes(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rewards and terminals. In OGBench's data and in its env alike, they describe the state before the step."""
        on_goal = has_reached(states, self.goal)
        return on_goal - 1.0, on_goal

    def make(self, count: int) -> "PointMazeEnv":
        return PointMazeEnv(self, count)

    def replay(self, states: np.ndarray, actions: np.ndarray, claimed: np.ndarray) -> Step:
        return Point(self.layout).step_rows(states, actions), *self.outcomes(states)


class Point:
    """The simulator. An action moves the point outright, and MuJoCo then pushes it back from any wall that it hit."""

    def __init__(self, layout: Layout) -> None:
        mujoco = load_mujoco()
        size = f"{CELL_WIDTH / 2} {CELL_WIDTH / 2} {WALL_HEIGHT / 2}"
        walls = "".join(
            f'<geom type="box" size="{size}" pos="{x} {y} {WALL_HEIGHT / 2}"/>' for x, y in centres(layout.cells("#"))
        )
        self._model = mujoco.MjModel.from_xml_string(MODEL.format(walls=walls))
        self._data = mujoco.MjData(self._model)
        self._step = mujoco.mj_step
        self._is_wall = np.array([list(row) for row in layout.rows]) == "#"

    def step_rows(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        data, following = self._data, states + STRIDE * np.clip(actions, -1, 1)
        may_touch = self._is_wall[grid_index(following[:, None] + BODY_CORNERS, self._is_wall.shape)].any(1)
        for row in np.flatnonzero(may_touch):
            data.qpos, data.qvel = following[row], 0
            self._step(self._model, data, FRAME_SKIP)
            following[row] = data.qpos
        return following


class PointMazeEnv(BatchedEnv):
    def __init__(self, maze: PointMaze, count: int) -> None:
        super().__init__(count, action_size=2)
        self._maze = maze
        self._point = Point(maze.layout)

    def _start(self, slot: int, seed: int) -> np.ndarray:
        return scattered(self._maze.start_cell, np.random.default_rng(seed))

    def _advance(self, slots: np.ndarray, states: np.ndarray, actions: np.ndarray) -> Step:
        return self._point.step_rows(states, actions), *self._maze.outcomes(states)
