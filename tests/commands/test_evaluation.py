import json
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from data_samples import load, save

import bgtool
from bgtool import BgtoolError, load_policy
from bgtool.config import read_settings
from bgtool.data.read import read_dataset
from bgtool.data.write import write_expanded
from bgtool.envs.reward_units import RewardUnits, find_reward_units
from bgtool.envs.tasks import resolve_task
from bgtool.evaluation import study
from bgtool.evaluation.baseline import plain_targets

SHORT = {"preset": "smoke", "episode_limit": 30}
LINE = """
import gymnasium, numpy as np
class Line(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict({{"x": gymnasium.spaces.Box(-9, 9, (1,))}})
    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1)
        return {{"x": self.x}}, {{}}
    def step(self, action):
        self.x = self.x + 0.1 * action
        return {{"x": self.x}}, float(self.x[0] + {bonus} * (self.x[0] > 50)), False, False, {{}}
gymnasium.register("Line-v0", Line, max_episode_steps=25)
"""


def write_line(bonus):
    sys.modules.pop("line", None)
    gymnasium.registry.pop("Line-v0", None)
    Path("line.py").write_text(LINE.format(bonus=bonus))


@pytest.fixture
def line(folder, monkeypatch):
    """The user's own env in the working directory, and random data from it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_line(1)
    bgtool.collect("line:Line-v0", "line.hdf5", rows=3000, policies=["random"])
    return "line:Line-v0"


def relabelled(source, change, key="rewards"):
    arrays = load(source)
    return save("changed.hdf5", arrays | {key: change(arrays[key])})


def test_eval_uses_the_target_that_was_asked_for_last(maze, folder):
    for target in 10, 200, None:
        trained = bgtool.train_dt(maze.data, "p", target_return=target, **SHORT)
        assert bgtool.evaluate("p")["target_return"] == load_policy("p").target_return == trained["target_return"]
        assert read_settings("p/config.toml")["dt"].get("target_return") == target


def test_a_policys_config_carries_nothing_derived_onto_other_data(maze, folder):
    first = bgtool.train_dt(maze.data, "p", **SHORT)
    second = bgtool.train_dt(relabelled(maze.data, lambda rewards: 10 * rewards), config="p/config.toml")
    assert second["target_return"] == 10 * first["target_return"]
    assert second["return_scale"] == pytest.approx(first["return_scale"] / 10)


@pytest.mark.parametrize("version", [1, 2])
def test_an_early_policy_keeps_its_target(version):
    stored = Path(__file__).parent / f"samples/format-{version}/policy"
    assert bgtool.evaluate(stored, episode_limit=2)["target_return"] == load_policy(stored).target_return == 6


def test_compare_notices_a_changed_env_and_force_starts_again(line, capsys):
    def scored(**options):
        capsys.readouterr()
        bgtool.compare("line.hdf5", "study", seeds=1, plain=False, env=line, preset="smoke", episode_limit=9, **options)
        return capsys.readouterr().err

    assert "Episode limit: 9" in scored()
    assert "Mean return on" not in scored()
    write_line(20)  # Random play never gets as far as this change.
    changed = scored()
    assert "has changed" in changed
    assert "Mean return on" in changed
    assert "Mean return on" in scored(force=True)


def test_a_skipped_expansion_scores_as_the_plain_data(maze, folder, monkeypatch, capsys):
    def skip(run, dataset, out, *rest):
        write_expanded(out, dataset, [], 0, {"verdict": "skip", "reasons": ["Nothing to gain."], "added_rows": 0})

    monkeypatch.setattr(study, "expand_run", skip)
    record = bgtool.compare(maze.data, seeds=1, **SHORT)
    assert (record["expanded"]["verdict"], record["gain"]) == ("skip", 0)
    assert record["expanded"]["scores"] == record["plain"]["scores"]
    assert "Nothing to gain." in capsys.readouterr().err
    assert bgtool.compare(maze.data, seeds=1, plain=False, **SHORT)["expanded"]["mean"] is None


def test_plain_targets_for_costs_can_be_earned(folder):
    bgtool.collect("Pendulum-v1", "swing.hdf5", rows=2000, policies=["random"])
    swings = read_dataset("swing.hdf5")
    targets, best = plain_targets(swings, 200, RewardUnits()), swings.episode_returns.max()
    assert max(targets) < 0
    assert sum(target > 0.9 * best for target in targets) >= 2
    bgtool.collect("pointmaze-medium-stitch-task1", "trips.hdf5", rows=20_000)
    assert plain_targets(read_dataset("trips.hdf5"), 1000, RewardUnits()) == [-400, -200, -100, 0]


def test_plain_targets_move_with_a_shift(maze, folder):
    clean = plain_targets(read_dataset(maze.data), 300, RewardUnits())
    shifted = plain_targets(read_dataset(relabelled(maze.data, lambda rewards: rewards - 1)), 300, RewardUnits(1, -1))
    assert {target - 300 for target in clean} <= set(shifted)


@pytest.mark.parametrize("units", [(1, 0), (1, -1), (10, 0), (4, -2)])
@pytest.mark.parametrize("name", ["maze2d-umaze", "Pendulum-v1", "hopper-random"])
def test_reward_units_are_found_by_replay(folder, name, units):
    bgtool.collect(
        name, "data.hdf5", rows=3000 if "maze" in name else 200, policies=[] if "maze" in name else ["random"]
    )
    dataset = read_dataset(relabelled("data.hdf5", RewardUnits(*units).to_data))
    assert find_reward_units(dataset, resolve_task(name)) == units


def test_reward_units_in_the_users_env_and_another_reward(line):
    def found(change):
        return find_reward_units(read_dataset(relabelled("line.hdf5", change)), resolve_task(line))

    assert found(lambda rewards: rewards) == found(lambda rewards: np.cos(9 * rewards)) == (1, 0)
    assert found(lambda rewards: rewards - 1) == pytest.approx((1, -1), abs=0.02)
    assert found(lambda rewards: 5 * rewards) == pytest.approx((5, 0), abs=0.1)


def test_scaled_rewards_score_as_clean_ones_even_if_the_env_is_named_late(folder):
    bgtool.collect("Pendulum-v1", "data.hdf5", rows=1000, policies=["random"])
    clean = bgtool.train_dt("data.hdf5", target_return=-64, return_scale=1 / 8, **SHORT)
    scaled = relabelled("data.hdf5", lambda rewards: 4 * rewards)
    late = bgtool.train_dt(scaled, "late", target_return=-256, return_scale=1 / 32, **SHORT)
    assert late["score"] is None
    assert bgtool.evaluate("late", env="Pendulum-v1", episode_limit=30)["returns"] == clean["returns"]


@pytest.mark.parametrize(("factor", "warns"), [(1, False), (0.5, True), (3, True)])
def test_actions_that_do_not_fit_the_env_are_named(maze, folder, capsys, factor, warns):
    data = relabelled(maze.data, lambda actions: factor * actions, "actions")
    bgtool.evaluate(bgtool.train_dt(data, env="maze2d-umaze", **SHORT)["policy"])
    assert capsys.readouterr().err.count("maze2d-umaze takes [-1, 1]") == 2 * warns


def test_a_pipeline_that_named_a_module_says_what_to_type(line, capsys):
    bgtool.fit("line.hdf5", env=line, preset="smoke")
    assert bgtool.train_dt(bgtool.expand()["dataset"], "p", preset="smoke")["score"] is None
    assert "bgtool eval p --env line:Line-v0" in capsys.readouterr().err


def test_a_loop_of_ones_own_earns_what_eval_reports(line):
    trained = bgtool.train_dt(relabelled("line.hdf5", lambda rewards: rewards - 1), "p", env=line, preset="smoke")
    assert json.loads(Path("p/policy.json").read_text())["reward_shift"] == pytest.approx(-1, abs=0.02)
    shutil.move("p", "moved")
    policy, env = load_policy("moved"), gymnasium.make("Line-v0", disable_env_checker=True)
    for seed, expected in zip(trained["episode_seeds"], trained["returns"], strict=True):
        (observation, _), rewards = env.reset(seed=seed), [0.0]
        policy.reset()
        for _ in range(25):
            observation, reward, *_ = env.step(policy.act(observation, rewards[-1]))
            rewards.append(reward)
        assert sum(rewards) == pytest.approx(expected, abs=1e-5)


def test_bad_arguments_are_blamed_and_not_the_weights():
    stored = Path(__file__).parent / "samples/format-2/policy"
    policy = load_policy(stored)
    first = policy.act([1, 1, 0, 0])
    for call, cause in [
        (lambda: bgtool.evaluate(stored, target_returns=np.array([1, np.nan])), "target return is nan"),
        (lambda: bgtool.evaluate(stored, episode_limit=-3), "episode_limit"),
        (lambda: policy.reset(np.inf), "target return is inf"),
        (lambda: policy.act(np.zeros(4), np.nan), "reward is nan"),
        (lambda: policy.act(np.zeros(4)), "reward is None"),
        (lambda: policy.act(np.zeros(3), 0), "observes 4 numbers"),
        (lambda: policy.act(np.full(4, np.nan), 0), "observation holds NaN"),
    ]:
        with pytest.raises(BgtoolError, match=cause):
            call()
    policy.reset()
    np.testing.assert_array_equal(policy.act([1, 1, 0, 0]), first)
    policy.reset(target_return=-500)
    assert (policy.act([1, 1, 0, 0]) != first).any()
