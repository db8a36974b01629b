"""D4RL's waypoint controller for Maze2d, and the data that it makes."""

from collections.abc import Callable, Sequence
from math import hypot

import numpy as np

from bgtool.envs.layouts import Cell, Layout
from bgtool.envs.maze2d import Ball, Maze2d, clip

ACTION_NOISE = 0.5
WAYPOINT_RADIUS = 0.1
BLOCK_ROWS = 4096  # Rows are held as Python floats only this many at a time.


class WaypointController:
    """Follows a shortest grid path from `state` to `target`, and then holds still there."""

    def __init__(self, layout: Layout, state: Sequence[float], target: Cell, random: np.random.Generator) -> None:
        path = np.array(layout.path(layout.nearest_free(state[0], state[1]), target), np.float64)
        path[:-1] -= random.uniform(0, 0.2, path[:-1].shape)
        self._remaining = path[::-1].tolist()
        self.target = target
        self.arrived = False

    def act(self, state: Sequence[float]) -> tuple[float, float]:
        x, y, vx, vy = state
        waypoint_x, waypoint_y = self._remaining[-1]
        dx, dy = waypoint_x - x, waypoint_y - y
        if hypot(dx, dy) < WAYPOINT_RADIUS:
            if len(self._remaining) > 1:
                self._remaining.pop()
            else:
                self.arrived = True
        return clip(10 * dx - vx, 1.0), clip(10 * dy - vy, 1.0)


def collect_maze2d(
    maze: Maze2d, limit: int, rows: int, seed: int, advance: Callable[[int], None]
) -> dict[str, np.ndarray]:
    """One unbroken noisy run between random free cells, with a timeout at each arrival."""
    routes, noises = np.random.default_rng(seed).spawn(2)
    ball, layout = Ball(maze), maze.layout
    observations, actions = np.empty((rows, 4), np.float32), np.empty((rows, 2), np.float32)
    goals, rewards, timeouts = np.empty((rows, 2), np.float32), np.empty(rows, np.float32), np.zeros(rows, bool)

    def new_route(state: Sequence[float]) -> WaypointController:
        return WaypointController(layout, state, layout.free[routes.integers(len(layout.free))], routes)

    state = maze.start(routes).tolist()
    controller, first_row = new_route(state), 0
    for begin in range(0, rows, BLOCK_ROWS):
        block = slice(begin, min(begin + BLOCK_ROWS, rows))
        visited: list[float] = []
        taken: list[float] = []
        block_noise = noises.normal(0, ACTION_NOISE, (block.stop - begin, 2))
        for row, (noise_x, noise_y) in enumerate(block_noise.tolist(), begin):
            push_x, push_y = controller.act(state)
            action = clip(push_x + noise_x, 1.0), clip(push_y + noise_y, 1.0)
            visited += state
            taken += action
            state = ball.step(state, action)
            if controller.arrived or row + 1 - first_row == limit:
                timeouts[row], goals[first_row : row + 1] = True, controller.target
                controller, first_row = new_route(state), row + 1
        observations[block], actions[block] = np.reshape(visited, (-1, 4)), np.reshape(taken, (-1, 2))
        rewards[block] = maze.rewards(observations[block])  # As in D4RL's files: for the row's own state.
        advance(block.stop - begin)
    goals[first_row:] = controller.target
    return {
        "observations": observations,
        "actions": actions,
        "rewards": rewards,
        "terminals": np.zeros(rows, bool),
        "timeouts": timeouts,
        "infos/qpos": observations[:, :2].copy(),
        "infos/qvel": observations[:, 2:].copy(),
        "infos/goal": goals,
    }


def mean_controller_return(maze: Maze2d, limit: int, seeds: Sequence[int]) -> float:
    """What the noiseless controller earns from the starts that the env gives for `seeds`."""
    ball, total = Ball(maze), 0.0
    for seed in seeds:
        random = np.random.default_rng(seed)
        states = [maze.start(random).tolist()]
        controller = WaypointController(maze.layout, states[0], maze.layout.goal, random)
        for _ in range(limit):
            states.append(ball.step(states[-1], controller.act(states[-1])))
        total += maze.rewards(np.array(states[1:])).sum()
    return total / len(seeds)
