"""D4RL's Maze2d, rebuilt on MuJoCo. A state is (x, y, vx, vy), with x the layout's row and y its column."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bgtool.envs.batched import BatchedEnv, Step
from bgtool.envs.layouts import Layout
from bgtool.envs.simulator import load_mujoco, with_d4rl_margins

TOP_SPEED = 5.0
GOAL_RADIUS = 0.5
WALL_OFFSET = -0.2  # Cell i spans [i - 0.7, i + 0.3].

# Without a warm start a step depends on the state and the action alone, so episodes can share one simulator.
MODEL = """
<mujoco>
  <option timestep="0.01" integrator="Euler" iterations="20" gravity="0 0 0"><flag warmstart="disable"/></option>
  <default>
    <geom condim="1" margin="0.002" density="1000"/>
    <joint type="slide" damping="1"/>
    <motor gear="100" ctrlrange="-1 1"/>
  </default>
  <worldbody>
    {walls}
    <body>
      <geom type="sphere" size="0.1"/>
      <joint name="x" axis="1 0 0"/>
      <joint name="y" axis="0 1 0"/>
    </body>
  </worldbody>
  <actuator><motor joint="x"/><motor joint="y"/></actuator>
</mujoco>
"""


def clip(value: float, bound: float) -> float:
    """For single numbers, where NumPy's clip costs more than a whole step of the simulator."""
    return bound if value > bound else -bound if value < -bound else value


@dataclass(frozen=True)
class Maze2d:
    layout: Layout
    dense: bool = False

    @property
    def wall_centres(self) -> np.ndarray:
        return np.add(self.layout.cells("#"), WALL_OFFSET)

    @property
    def walls(self) -> np.ndarray:
        return np.hstack([self.wall_centres - 0.5, self.wall_centres + 0.5])

    @property
    def goal(self) -> np.ndarray:
        return np.array(self.layout.goal, np.float64)

    def rewards(self, states: np.ndarray) -> np.ndarray:
        distance = np.linalg.norm(states[:, :2] - self.goal, axis=1)
        return np.exp(-distance) if self.dense else (distance <= GOAL_RADIUS).astype(np.float64)

    def start(self, random: np.random.Generator) -> np.ndarray:
        position = random.choice(self.layout.free) + random.uniform(-0.1, 0.1, 2)
        return np.concatenate([position, random.normal(0, 0.1, 2)])

    def make(self, count: int) -> "Maze2dEnv":
        return Maze2dEnv(self, count)

    def replay(self, states: np.ndarray, actions: np.ndarray, claimed: np.ndarray) -> Step:
        """Rewards are as the files have them: for the row's own state."""
        return Ball(self).step_rows(states, actions), self.rewards(states), np.zeros(len(states), bool)


class Ball:
    """The simulator, one step at a time on plain floats."""

    def __init__(self, maze: Maze2d) -> None:
        mujoco = load_mujoco()
        walls = "".join(f'<geom type="box" size="0.5 0.5 0.2" pos="{x} {y} 0"/>' for x, y in maze.wall_centres)
        self._model = with_d4rl_margins(mujoco.MjModel.from_xml_string(MODEL.format(walls=walls)))
        self._data = data = mujoco.MjData(self._model)
        self._step = mujoco.mj_step
        self._views = data.qpos.data, data.qvel.data, data.ctrl.data  # Memory views index faster than arrays.

    def step(self, state: Sequence[float], action: Sequence[float]) -> tuple[float, float, float, float]:
        position, velocity, control = self._views
        position[0], position[1], vx, vy = state
        velocity[0], velocity[1] = clip(vx, TOP_SPEED), clip(vy, TOP_SPEED)
        control[0], control[1] = action
        self._step(self._model, self._data)
        return position[0], position[1], velocity[0], velocity[1]

    def step_rows(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.array(list(map(self.step, states.tolist(), actions.tolist())))


class Maze2dEnv(BatchedEnv):
    def __init__(self, maze: Maze2d, count: int) -> None:
        super().__init__(count, action_size=2)
        self._maze = maze
        self._ball = Ball(maze)

    def _start(self, slot: int, seed: int) -> np.ndarray:
        return self._maze.start(np.random.default_rng(seed))

    def _advance(self, slots: np.ndarray, states: np.ndarray, actions: np.ndarray) -> Step:
        following = self._ball.step_rows(states, actions)
        return following, self._maze.rewards(following), np.zeros(len(slots), bool)
