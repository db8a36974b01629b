"""D4RL's AntMaze data: a goal-reaching walker, steered along shortest grid paths."""

from collections.abc import Callable, Iterator

import numpy as np

from bgtool.envs.antmaze import POSE_SIZE, Ant, AntMaze, cells_at, centres, draw_goal, has_reached
from bgtool.envs.layouts import Layout
from bgtool.envs.policies import Behaviour

ACTION_NOISE = 0.2
HEADING_LENGTH = 10.0  # The walker was trained on goals this far away.
EPISODES_AT_ONCE = 64


class Navigator:
    """Steers a batch of ants, each to its own goal."""

    def __init__(self, layout: Layout, walker: Behaviour, goals: np.ndarray, random: np.random.Generator) -> None:
        self._walker, self._goals, self._random = walker, goals, random
        self._goal_cells = cells_at(goals)
        self._routes = [layout.steps_towards(cell) for cell in self._goal_cells]

    def act(self, states: np.ndarray) -> np.ndarray:
        positions = states[:, :2]
        # An ant that has been thrown onto a wall has no route, and heads straight for its goal.
        ahead = [
            route.get(cell, goal_cell)
            for route, cell, goal_cell in zip(self._routes, cells_at(positions), self._goal_cells, strict=True)
        ]
        waypoints = centres(ahead) + self._random.uniform(0, 1, positions.shape)
        is_last = np.equal(ahead, self._goal_cells).all(1, keepdims=True)
        headings = np.where(is_last, self._goals, waypoints) - positions
        headings *= HEADING_LENGTH / np.linalg.norm(headings, axis=1, keepdims=True)
        actions = self._walker.sample(np.hstack([states[:, 2:], headings]), self._random)
        return np.clip(actions + self._random.normal(0, ACTION_NOISE, actions.shape), -1, 1)


def antmaze_episodes(
    maze: AntMaze, limit: int, walker: Behaviour, rows: int, random: np.random.Generator, advance: Callable[[int], None]
) -> Iterator[dict[str, np.ndarray]]:
    """Episodes that hold at least `rows` rows. Each runs to the limit, whether or not it reaches the goal."""
    ant, layout, length = Ant(maze), maze.layout, min(limit, rows)
    episodes = -(-rows // length)
    for first in range(0, episodes, EPISODES_AT_ONCE):
        count = min(EPISODES_AT_ONCE, episodes - first)
        states = [np.array([ant.start(random) for _ in range(count)])]
        if maze.many_starts:
            states[0][:, :2] = centres(random.choice(layout.free, count)) + random.uniform(0, 1, (count, 2))
        goal_cells = random.choice(layout.free if maze.many_goals else [layout.goal], count)
        goals = np.array([draw_goal(cell, random) for cell in goal_cells])
        navigator, actions = Navigator(layout, walker, goals, random), []
        for _ in range(length):
            actions.append(navigator.act(states[-1]))
            states.append(ant.step_rows(states[-1], actions[-1]))
            advance(count)
        for visited, taken, goal in zip(np.stack(states, 1), np.stack(actions, 1), goals, strict=True):
            on_goal = has_reached(visited[1:], maze.goal)
            yield {
                "observations": visited[:-1],
                "next_observations": visited[1:],
                "actions": taken,
                "rewards": on_goal.astype(np.float32),
                "terminals": on_goal,
                "infos/qpos": visited[:-1, :POSE_SIZE],
                "infos/qvel": visited[:-1, POSE_SIZE:],
                "infos/goal": np.tile(goal, (length, 1)),
            }
