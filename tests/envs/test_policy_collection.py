import h5py
import numpy as np
import pytest

from bgtool.envs.collect import collect
from bgtool.envs.policies import load_actor
from bgtool.envs.render import render_poses
from bgtool.envs.replay import replay_error
from bgtool.envs.tasks import resolve_task
from bgtool.errors import BgtoolError

REPLAYED = "observations", "actions", "next_observations", "rewards"


def weights(states, actions):
    random = np.random.default_rng(0)
    shapes = {"fc0": (8, states), "fc1": (8, 8), "last_fc": (actions, 8), "last_fc_log_std": (actions, 8)}
    arrays = {f"{name}/weight": random.normal(0, 0.1, shape) for name, shape in shapes.items()}
    return arrays | {f"{name}/bias": np.zeros(shape[0]) for name, shape in shapes.items()}


def saved(path, arrays):
    np.savez(path, **arrays)
    return path


@pytest.mark.parametrize("name", ["hopper-medium", "walker2d-medium", "halfcheetah-medium", "antmaze-medium-diverse"])
def test_collected_rows_are_repeatable_and_true(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    task = resolve_task(name)
    policy = saved(tmp_path / "actor.npz", weights(task.state_size, task.action_size))
    (data, provenance), (again, _) = (collect(task, 150, 3, [policy]) for _ in range(2))
    for key, column in data.items():
        assert len(column) == 150
        np.testing.assert_array_equal(column, again[key])
    ends = data["terminals"] | data["timeouts"]
    assert ends[-1]
    assert not (data["terminals"] & data["timeouts"]).any()
    np.testing.assert_array_equal((data["next_observations"][:-1] != data["observations"][1:]).any(1), ends[:-1])
    found = replay_error(task, *(data[key] for key in REPLAYED))
    assert found["step_error_p90"] < 1e-3
    assert found["wrong_rewards"] == 0
    assert provenance["source"].startswith("stand-in")
    assert list(tmp_path.iterdir()) == [policy]


def test_ants_step_alike_on_any_number_of_threads(monkeypatch):
    def last_states(threads):
        monkeypatch.setattr("bgtool.envs.antmaze.THREADS", threads)
        env, random = resolve_task("antmaze-umaze").make(5), np.random.default_rng(0)
        env.reset(range(5))
        return [env.step(random.uniform(-1, 1, (5, 8)))[0] for _ in range(20)][-1]

    for threads in 2, 8:
        np.testing.assert_array_equal(last_states(threads), last_states(1))


def test_a_mixture_has_equal_parts_within_the_envs_bounds(tmp_path):
    task = resolve_task("Pendulum-v1")
    policies = [saved(tmp_path / f"{push}.npz", weights(3, 1) | {"last_fc/bias": [push]}) for push in (-50, 50)]
    data, _ = collect(task, 501, 0, policies)
    assert data["actions"].ravel().tolist() == [-2] * 251 + [2] * 250
    assert np.flatnonzero(data["timeouts"]).tolist() == [199, 250, 450, 500]


def test_a_d4rl_files_policy(tmp_path):
    with h5py.File(tmp_path / "data.hdf5", "w") as file:
        for key, value in (weights(11, 3) | {"nonlinearity": np.bytes_("relu")}).items():
            file[f"metadata/policy/{key}"] = value
    paths = tmp_path / "data.hdf5", saved(tmp_path / "actor.npz", weights(11, 3))
    np.testing.assert_array_equal(*(load_actor(p).sample(np.ones((4, 11)), np.random.default_rng(0)) for p in paths))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (weights(17, 6), "17 inputs"),
        ({"observations": np.zeros(3)}, "lacks 'fc0/weight'"),
        (weights(11, 3) | {"fc1/weight": np.zeros((8, 5))}, "not a usable policy"),
        (weights(11, 3) | {"fc1/bias": np.full(8, np.nan)}, "NaN"),
        (weights(11, 3) | {"fc1/bias": np.array([{}])}, "pickled"),
        (weights(11, 3) | {"nonlinearity": "gelu"}, "gelu"),
    ],
)
def test_bad_policies(tmp_path, arrays, message):
    with pytest.raises(BgtoolError, match=message):
        collect(resolve_task("hopper-medium"), 10, 0, [saved(tmp_path / "actor.npz", arrays)])


@pytest.mark.parametrize(
    ("name", "rows", "files", "message"),
    [
        ("hopper-medium", 10, [], "Pass --policy"),
        ("hopper-medium", 10, ["absent.npz"], "absent.npz"),
        ("maze2d-umaze", 10, ["actor.npz"], "Leave out --policy"),
        ("maze2d-umaze", 0, [], "too few"),
    ],
)
def test_bad_requests(tmp_path, name, rows, files, message):
    with pytest.raises(BgtoolError, match=message):
        collect(resolve_task(name), rows, 0, [tmp_path / file for file in files])


@pytest.mark.parametrize(("name", "policy"), [("hopper", "rlkit_hopper_medium"), ("walker2d", "zoo_trpo_walker2d")])
def test_published_actors_run(sample_data, name, policy):
    data, _ = collect(resolve_task(f"{name}-medium"), 1000, 0, [sample_data / f"policies/{policy}.npz"])
    assert data["rewards"].mean() > 2.5  # Standing still earns 1.


def test_the_walker_reaches_the_goal(sample_data):
    task = resolve_task("antmaze-umaze")
    data, _ = collect(task, 2800, 0, [sample_data / "policies/d4rl_ant_goal.npz"])
    on_goal = np.linalg.norm(data["next_observations"][:, :2] - task.goal, axis=1) <= 0.5
    assert on_goal.any()
    np.testing.assert_array_equal(data["rewards"], on_goal)
    np.testing.assert_array_equal(data["terminals"], on_goal)


def test_poses_are_drawn():
    states = np.zeros((2, 11))
    states[:, 0], states[1, 1] = 1.25, 0.8
    frames = render_poses(resolve_task("hopper-medium"), states)
    if frames is None:
        pytest.skip("OpenGL is not available")
    assert (frames.shape, frames.dtype) == ((2, 200, 200, 3), np.uint8)
    assert (frames[0] != frames[1]).any()


def test_no_poses_without_opengl_or_a_body(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    assert render_poses(resolve_task("hopper-medium"), np.zeros((1, 11))) is None
    assert render_poses(resolve_task("maze2d-umaze"), np.zeros((1, 4))) is None
