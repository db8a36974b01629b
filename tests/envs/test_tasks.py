import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bgtool.envs.collect import RANDOM, collect
from bgtool.envs.simulator import load_mujoco
from bgtool.envs.tasks import PAPER_TASKS, builtin_task, resolve_task, task_from_file_name
from bgtool.errors import BgtoolError


def test_the_papers_tasks_resolve_without_a_simulator():
    script = """
import sys
import bgtool.envs.collect, bgtool.envs.render, bgtool.envs.replay
from bgtool.envs.tasks import PAPER_TASKS, resolve_task
for task in map(resolve_task, PAPER_TASKS):
    task.walls, task.goal, task.score(task.limit)
print(sorted({"mujoco", "gymnasium", "minari", "torch"} & set(sys.modules)))
"""
    assert len(PAPER_TASKS) == 16
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("name", "sizes", "expected"),
    [
        ("maze2d-large", (4, 2), "maze2d-large"),
        ("maze2d-large-sparse-v1", (4, 2), "maze2d-large"),
        ("maze2d-umaze-dense-v1", (4, 2), "maze2d-umaze-dense"),
        ("hopper_medium-v2", (11, 3), "hopper-medium"),
        ("walker2d_medium_replay-v2", (17, 6), "walker2d-medium-replay"),
        ("Ant_maze_u-maze_noisy_multistart_False_multigoal_False_sparse_fixed", (29, 8), "antmaze-umaze"),
        ("Ant_maze_big-maze_noisy_multistart_True_multigoal_False_sparse_fixed", (29, 8), "antmaze-medium-play"),
        ("maze2d-large", (6, 2), None),
        ("maze2d-large-v0", (4, 2), None),
        ("data", (4, 2), None),
    ],
)
def test_file_names(name, sizes, expected):
    task = task_from_file_name(Path("folder", f"{name}.hdf5"), *sizes)
    assert (task and task.name) == expected


def test_scores_are_normalised_and_not_clipped():
    task = resolve_task("maze2d_umaze-v1")
    np.testing.assert_allclose(task.score([23.85, 161.86, 299.87]), [0, 100, 200])
    assert isinstance(task.score(0), float)


@pytest.mark.parametrize(
    "name", ["maze2d-medium", "antmaze-umaze", "hopper-medium", "halfcheetah-medium", "Pendulum-v1"]
)
def test_an_episode_depends_on_its_own_seed_alone(name):
    task = resolve_task(name)
    env = task.make(3)
    actions = np.random.default_rng(0).uniform(-1, 1, (40, 3, task.action_size))

    def play(seeds, actions):
        return np.array([env.reset(seeds), *(env.step(action)[0] for action in actions)])

    together, alone = play([5, 6, 7], actions), play([7], actions[:, 2:])
    env.close()
    assert together.shape == (41, 3, task.state_size)
    np.testing.assert_array_equal(together[:, 2:], alone)
    assert not np.array_equal(together[0, 0], together[0, 1])


def test_finished_episodes_are_frozen():
    env = resolve_task("hopper-medium").make(1)
    env.reset([0])
    steps = [env.step(np.ones((1, 3))) for _ in range(60)]
    end = next(index for index, step in enumerate(steps) if step[2][0])
    state, reward, terminated = env.step(np.full((1, 3), np.nan))
    np.testing.assert_array_equal(state, steps[end][0])
    assert (reward[0], terminated[0]) == (0, True)
    env.reset([0])
    with pytest.raises(BgtoolError, match="NaN"):
        env.step(np.full((1, 3), np.nan))


def test_antmaze_rewards_and_ends_at_the_episodes_goal():
    task = resolve_task("antmaze-umaze")
    env = task.make(2)
    env.reset([0, 1])
    np.testing.assert_array_equal(task.goal, [0.75, 8.75])
    assert (np.abs(env.goals - task.goal) <= 0.75).all()
    assert [-2, 2, 2, 6] in task.walls.tolist()
    env.goals[0] = 0
    _, rewards, terminated = env.step(np.zeros((2, 8)))
    assert (rewards.tolist(), terminated.tolist()) == ([1, 0], [True, False])


def test_a_layout_file_names_itself(tmp_path):
    path = tmp_path / "mine.txt"
    path.write_text("##########\r\n#G.......#\r\n##########\r\n")
    task = resolve_task(str(path))
    assert builtin_task(str(path)) is None
    path.unlink()
    assert (task.limit, task.reference, task.score(7)) == (350, None, 7)
    np.testing.assert_array_equal(builtin_task(task.name).walls, task.walls)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "0 goals"),
        ("#### #GG# ####", "2 goals"),
        ("#### #Gx# ####", "'x'"),
        ("#### #G.# ###", "differ in length"),
        ("#### #G.. ####", "border is open"),
        ("### #G# ###", "no free cell"),
        ("##### #G#.# #####", "no path"),
    ],
)
def test_bad_layouts(tmp_path, text, problem):
    (tmp_path / "maze").write_text(text.replace(" ", "\n"))
    with pytest.raises(BgtoolError, match=problem):
        resolve_task(str(tmp_path / "maze"))


@pytest.mark.parametrize(
    ("name", "message"), [("maze2d-larg", "maze2d-large"), ("CartPole-v1", "continuous"), ("absent:Env-v0", "absent")]
)
def test_bad_names(name, message):
    with pytest.raises(BgtoolError, match=message):
        resolve_task(name)


def test_only_a_typed_name_imports_a_module(tmp_path, monkeypatch):
    (tmp_path / "own_envs.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Own-v0', 'gymnasium.envs.classic_control:PendulumEnv', max_episode_steps=7)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert builtin_task("own_envs:Own-v0") is None
    assert "own_envs" not in sys.modules
    assert resolve_task("own_envs:Own-v0").limit == 7


def test_dict_observations_follow_the_given_order():
    pytest.importorskip("gymnasium_robotics")
    default = resolve_task("PointMaze_UMaze-v3")
    chosen = resolve_task("PointMaze_UMaze-v3", ["observation", "desired_goal"])
    assert default.observation_keys == ("achieved_goal", "desired_goal", "observation")
    np.testing.assert_array_equal(chosen.make(1).reset([3]), default.make(1).reset([3])[:, [4, 5, 6, 7, 2, 3]])
    with pytest.raises(BgtoolError, match="pixels"):
        resolve_task("PointMaze_UMaze-v3", ["pixels"])


def test_a_module_in_the_working_directory_and_its_nan_rewards(tmp_path, monkeypatch):
    (tmp_path / "local_env.py").write_text(
        "import gymnasium\n"
        "def make():\n"
        "    return gymnasium.wrappers.TransformReward(gymnasium.make('Pendulum-v1'), lambda _: float('nan'))\n"
        "gymnasium.register('Local-v0', make, max_episode_steps=7)\n"
    )
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    with pytest.raises(BgtoolError, match=r"folder that holds local_env\.py"):
        resolve_task("local_env:Local-v0")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BgtoolError, match="env gave a NaN or infinite reward"):
        collect(resolve_task("local_env:Local-v0"), 5, 0, [RANDOM])


@pytest.mark.parametrize(("name", "margin"), [("antmaze-large-play", 0.01), ("hopper-medium", 0.001)])
def test_contacts_have_d4rls_margin(name, margin):
    mujoco, model = load_mujoco(), resolve_task(name).world.model()
    data = mujoco.MjData(model)
    while not data.ncon:
        mujoco.mj_step(model, data)
    np.testing.assert_allclose(data.contact.includemargin, margin)
