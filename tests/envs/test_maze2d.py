import numpy as np
import pytest

from bgtool.envs.collect import collect, controller_return
from bgtool.envs.maze2d import Ball
from bgtool.envs.replay import replay_error
from bgtool.envs.tasks import resolve_task


@pytest.fixture(scope="module")
def umaze():
    task = resolve_task("maze2d-umaze")
    return task, *collect(task, 30_000, 0)


@pytest.mark.parametrize("size", ["umaze", "large"])
def test_returns_recorded_in_the_original_env(sample_data, size):
    oracle = dict(np.load(sample_data / f"real/maze2d_oracle_{size}.npz"))
    maze = resolve_task(f"maze2d-{size}").world
    ball, states, actions, returns = Ball(maze), oracle["obs"], oracle["first_action"], 0
    for step in range(int(oracle["horizon"].max())):
        actions = states = ball.step_rows(states, actions)
        returns += maze.rewards(states) * (step < oracle["horizon"])
        for layer in "linear1", "linear2", "linear3":
            actions = np.tanh(actions @ oracle[f"{layer}.weight"].T + oracle[f"{layer}.bias"])
    np.testing.assert_array_equal(returns, oracle["ret"])


def test_a_free_step_clips_speed_and_action():
    mass = 1000 * 4 / 3 * np.pi * 0.1**3
    speed = 5 + 0.01 * (100 - 5) / (mass + 0.01)  # Euler's method, with implicit damping.
    state = Ball(resolve_task("maze2d-umaze").world).step((1, 2, 0, 9), (0, 3))
    np.testing.assert_allclose(state, (1, 2 + 0.01 * speed, 0, speed))


def test_the_recipe_matches_the_published_episode_count(umaze):
    task, data, provenance = umaze
    assert data["timeouts"].mean() * 1e6 == pytest.approx(12_459, rel=0.1)
    assert provenance["source"] == "recollected with D4RL's recipe"
    positions = data["observations"][:, None, :2]
    assert not ((positions > task.walls[:, :2]) & (positions < task.walls[:, 2:])).all(2).any()
    assert np.median(np.linalg.norm(positions[:, 0] - data["infos/goal"], axis=1)[data["timeouts"]]) < 0.1


def test_the_data_is_one_unbroken_run(umaze):
    task, data, _ = umaze
    states = data["observations"]
    rows = np.flatnonzero(data["timeouts"][:-1])
    found = replay_error(task, states[rows], data["actions"][rows], states[rows + 1], data["rewards"][rows])
    assert found["step_error_p90"] < 1e-4
    assert found["wrong_rewards"] == 0


def test_replay_measures_a_known_error(umaze):
    task, data, _ = umaze
    states, following, rewards = (
        data["observations"][:1000],
        data["observations"][1:1001],
        data["rewards"][:1000].copy(),
    )
    shift = np.abs(following - states).mean(0) * [0.2, 0, 0, 0]
    rewards[:30] = 1 - rewards[:30]
    found = replay_error(task, states, data["actions"][:1000], following + shift, rewards)
    assert found["step_error"] == pytest.approx(0.1, rel=1e-2)
    assert found["wrong_rewards"] == 0.03


def test_seeds_and_dense_rewards(umaze):
    task, data, _ = umaze
    dense, _ = collect(resolve_task("maze2d-umaze-dense"), 500, 0)
    np.testing.assert_array_equal(dense["observations"], data["observations"][:500])
    distance = np.linalg.norm(dense["observations"][:, :2] - 1, axis=1)
    np.testing.assert_allclose(dense["rewards"], np.exp(-distance), rtol=1e-5)
    assert not np.array_equal(collect(task, 500, 1)[0]["actions"], dense["actions"])


def test_the_controller_scores_near_the_best_reachable():
    task = resolve_task("maze2d-medium")
    assert task.score(controller_return(task, range(60))) == pytest.approx(155, abs=10)
