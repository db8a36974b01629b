"""OGBench's `stitch` and `navigate` data: a point that heads, noisily, for the next cell on a shortest path."""

from collections.abc import Callable, Iterator

import numpy as np

from bgtool.envs.antmaze import centres
from bgtool.envs.layouts import Layout
from bgtool.envs.pointmaze import Point, PointMaze, grid_index, has_reached, scattered

ACTION_NOISE = 0.5
STITCH_MOVES = 4
ROWS_AT_ONCE = 1_000_000
MOVES = np.array([(0, 0), (-1, 0), (0, -1), (1, 0), (0, 1)])  # Of equally good ones, OGBench takes the first.


def distance_maps(layout: Layout) -> np.ndarray:
    """(free cell, row, column): the moves from each cell to each free one; infinite from a wall."""
    maps = np.full((len(layout.free), len(layout.rows), len(layout.rows[0])), np.inf)
    for distances, target in zip(maps, layout.free, strict=True):
        for cell, following in layout.steps_towards(target).items():  # Nearest first.
            distances[cell] = 0 if cell == target else distances[following] + 1
    return maps


def junctions(layout: Layout) -> np.ndarray:
    """The numbers of the free cells that are not part of a straight corridor."""
    around = ["".join(layout.rows[i][j] for i, j in cell + MOVES[1:]).replace("G", ".") for cell in layout.free]
    return np.flatnonzero(~np.isin(around, (".#.#", "#.#.")))


def pointmaze_episodes(
    maze: PointMaze, rows: int, random: np.random.Generator, advance: Callable[[int], None]
) -> Iterator[dict[str, np.ndarray]]:
    """Trips that hold at least `rows` rows. They ignore the task's goal, which only labels their rows."""
    point, cells, length = Point(maze.layout), np.array(maze.layout.free), min(maze.trip_length, rows)
    maps, stops = distance_maps(maze.layout), junctions(maze.layout)
    best_moves = np.stack([np.roll(maps, -move, (1, 2)) for move in MOVES]).argmin(0)
    waypoints = centres(np.moveaxis(np.indices(maps.shape[1:]), 0, -1) + MOVES[best_moves])
    is_a_trip = maps[:, *cells.T] == STITCH_MOVES
    trips, at_once = -(-rows // length), ROWS_AT_ONCE // length
    for first in range(0, trips, at_once):
        count = min(at_once, trips - first)
        starts = random.integers(len(cells), size=count)
        if maze.stitch:
            targets = (is_a_trip[starts] * random.random((count, len(cells)))).argmax(1)
        else:
            targets = random.choice(stops, count)
        goals, states, actions = scattered(cells[targets], random), [scattered(cells[starts], random)], []
        for _ in range(length):
            headings = waypoints[targets, *grid_index(states[-1], maps.shape[1:])] - states[-1]
            headings /= np.linalg.norm(headings, axis=1, keepdims=True) + 1e-6
            actions.append(np.clip(headings + random.normal(0, ACTION_NOISE, headings.shape), -1, 1))
            states.append(point.step_rows(states[-1], actions[-1]))
            if not maze.stitch:
                arrived = np.flatnonzero(has_reached(states[-1], goals))
                targets[arrived] = random.choice(stops, len(arrived))
                goals[arrived] = scattered(cells[targets[arrived]], random)
            advance(count)
        for visited, taken in zip(np.stack(states, 1).astype(np.float32), np.stack(actions, 1), strict=True):
            rewards, terminals = maze.outcomes(visited[:-1])
            yield {
                "observations": visited[:-1],
                "next_observations": visited[1:],
                "actions": taken,
                "rewards": rewards,
                "terminals": terminals,
            }
