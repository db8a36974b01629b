from contextlib import closing

import numpy as np
import pytest

from bgtool.envs.antmaze import cells_at, centres
from bgtool.envs.collect import collect
from bgtool.envs.pointmaze import Point
from bgtool.envs.tasks import builtin_task, resolve_task


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pointmaze-giant-stitch-singletask-task3-v0", "pointmaze-giant-stitch-task3"),
        ("pointmaze-large-singletask-task2-v0", "pointmaze-large-navigate-task2"),
        ("pointmaze-medium-stitch-singletask-v0", "pointmaze-medium-stitch-task1"),
        ("pointmaze-large-stitch-v0", None),
        ("pointmaze-large-stitch-task6", None),
    ],
)
def test_ogbench_ids(name, expected):
    task = builtin_task(name)
    assert (task and task.name) == expected


def test_walls_hold_the_point():
    point, states = Point(resolve_task("pointmaze-large-stitch-task1").world.layout), np.zeros((1, 2))
    np.testing.assert_allclose(point.step_rows(states, np.array([[3, -0.5]])), [[0.2, -0.1]])
    for _ in range(50):
        states = point.step_rows(states, np.array([[-1, 0]]))
    np.testing.assert_allclose(states, [[-1.3, 0]], atol=0.05)


def test_the_score_is_the_share_that_reach_the_goal():
    task = resolve_task("pointmaze-medium-stitch-task3")
    route, returns = task.world.layout.steps_towards(task.world.goal_cell), 0
    with closing(task.make(2)) as env:
        states = env.reset([0, 1])
        for _ in range(task.limit):
            headings = centres([route[cell] for cell in cells_at(states)]) - states
            states, rewards, finished = env.step(headings * [[1], [0]])
            returns += rewards
    assert finished.tolist() == [True, False]
    assert task.score(returns).tolist() == [100, 0]
    assert task.score([-49, -50], limit=50).tolist() == [100, 0]


def test_stitch_trips_go_four_moves():
    task = resolve_task("pointmaze-medium-stitch-task1")
    data, provenance = collect(task, 40_000, 0)
    assert provenance["source"] == "recollected with OGBench's recipe"
    trips = data["observations"].reshape(200, 200, 2)
    moves = {len(task.world.layout.path(*ends)) for ends in map(cells_at, trips[:, [0, -1]])}
    assert moves == {4}
    on_goal = np.linalg.norm(data["observations"] - task.goal, axis=1) <= 1
    assert on_goal.any()
    np.testing.assert_array_equal(data["terminals"], on_goal)
    np.testing.assert_array_equal(data["rewards"], on_goal - 1)
    np.testing.assert_array_equal(data["timeouts"], (np.arange(40_000) % 200 == 199) & ~on_goal)


def test_navigate_runs_go_from_goal_to_goal():
    data, _ = collect(resolve_task("pointmaze-giant-navigate-task1"), 8000, 0)
    runs = data["observations"].reshape(4, 2000, 2)
    assert np.median([len(set(cells_at(run[-1000:]))) for run in runs]) > 10
