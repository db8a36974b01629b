import gymnasium
import numpy as np
import pytest

from bgtool.data.dataset import Episodes
from bgtool.data.read import read_dataset
from bgtool.data.write import write_dataset, write_expanded
from bgtool.envs.collect import RANDOM, collect
from bgtool.envs.replay import replay_error, replay_generated
from bgtool.envs.tasks import resolve_task

KEYS = "observations", "actions", "next_observations", "rewards", "terminals"


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("maze2d-umaze", "mujoco"),
        ("pointmaze-large-stitch-task1", "mujoco"),
        ("hopper-random", "mujoco"),
        ("Pendulum-v1", "gymnasium"),
        ("MountainCarContinuous-v0", "gymnasium"),
        ("PointMaze_UMazeDense-v3", "gymnasium_robotics"),
        ("gym_pusht/PushT-v0", "gym_pusht"),
    ],
)
def test_true_rows_pass_and_false_ones_do_not(name, package):
    pytest.importorskip(package)
    task = resolve_task(name)
    data, _ = collect(task, 200, 0, [RANDOM])
    states, actions, following, rewards, terminals = (data[key] for key in KEYS)
    true = replay_error(task, states, actions, following, rewards, terminals)
    hidden = 0.1 if package == "gym_pusht" else 0  # PushT's state lacks its contacts.
    assert max(true["false_steps"], true["wrong_rewards"]) <= hidden
    assert not true["false_terminals"]
    assert not true["missed_terminals"]
    false = replay_error(task, states, actions, following + 1, rewards + 1, ~terminals)
    assert false["false_steps"] > 0.9
    assert (false["wrong_rewards"], false["false_terminals"]) == (1, 1)
    assert false["missed_terminals"] == (1 if terminals.any() else None)


def test_an_env_whose_state_cannot_be_set():
    task = resolve_task("InvertedPendulum-v5")
    data, _ = collect(task, 5, 0, [RANDOM])
    assert replay_error(task, *(data[key] for key in KEYS)) is None


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_datasets_point_maze(tmp_path, monkeypatch):
    gymnasium.register_envs(pytest.importorskip("gymnasium_robotics"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    pytest.importorskip("minari").create_dataset_from_buffers("maze-v0", [], env="PointMaze_UMaze-v3")
    task = resolve_task(f"minari:{tmp_path}/maze-v0", ["observation", "desired_goal"])
    data, _ = collect(task, 50, 0, [RANDOM])
    assert replay_error(task, *(data[key] for key in KEYS))["step_error_p99"] < 1e-3


def test_generated_rows_are_judged_by_the_recorded_step(tmp_path):
    task = resolve_task("pointmaze-medium-stitch-task1")
    write_dataset(tmp_path / "data.hdf5", *collect(task, 2000, 0))
    # Two episodes that sit still: one on the goal, and one that claims to be.
    states = np.repeat([task.goal, (0, 0)], [1, 99], axis=0).astype(np.float32)
    ends = np.isin(np.arange(100), (0, 99))
    zeros = np.zeros(100, np.float32)
    added = Episodes(states, states + 0.001, 0 * states, ends - 1.0, ends, zeros > 0, zeros == 0, zeros, zeros)
    write_expanded(tmp_path / "more.hdf5", read_dataset(tmp_path / "data.hdf5"), [added], 100, {})
    found = replay_generated(read_dataset(tmp_path / "more.hdf5"), task)
    assert found["step_error_p99"] == pytest.approx(0.01, rel=0.2)
    assert [found[key] for key in ("false_steps", "false_terminals", "wrong_rewards", "rows")] == [0, 0.5, 0.01, 100]
