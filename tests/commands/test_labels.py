"""A result is what its label says."""

import json
from pathlib import Path

import numpy as np
import pytest
from data_samples import save
from toys import added_episodes, corridor

import bgtool
from bgtool import BgtoolError
from bgtool.config import resolve

ACTOR = {"actor": {"above_error": 0}, "episode_limit": 50}


def stored(method, preset):
    return resolve({"method": method, "preset": preset, "value": {"tau": 0.7}}).model_dump(exclude_none=True)


@pytest.mark.parametrize("flags", [{"method": "paper"}, {"preset": "full"}, {"method": "paper", "preset": "small"}])
def test_a_flag_wins_over_a_stored_config_and_keeps_the_rest(flags):
    assert resolve(stored("chain", "smoke"), flags) == resolve(stored(**{"method": "chain", "preset": "smoke"} | flags))


def test_a_config_that_names_no_preset_keeps_its_sizes():
    assert resolve({"dt": {"steps": 7}}, {"preset": "smoke"}).dt.steps == 7


def test_single_branches_are_the_papers_and_a_contradiction_is_refused():
    unchained = {"preset": "small", "branches": {"chained": False}, "value": {"backup_steps": 0}}
    assert resolve(unchained).method == "paper"
    with pytest.raises(BgtoolError, match="contradicts"):
        resolve(unchained, {"method": "chain"})


def test_the_papers_method_stays_the_papers(maze, folder):
    run = bgtool.fit(maze.data, method="paper", config=maze.run / "config.toml")["run"]
    manifest = json.loads(Path(run, "run.json").read_text())
    assert (manifest["method"], manifest["chosen_method"]) == ("paper", "paper")
    record = bgtool.expand(run, "out.hdf5", preset="full", delta=np.inf)
    assert record["candidates"] == record["chains"]
    for episode in added_episodes("out.hdf5", 4000):
        np.testing.assert_array_equal(episode["next_observations"][:-1], episode["observations"][1:])


def test_the_mean_action_is_not_called_the_denoiser(maze, folder):
    assert bgtool.fit(maze.data, preset="smoke", config={"branches": {"diffusion": False}})["proposer"] == "mean action"


def test_an_ablation_that_changes_nothing_says_so(maze, folder, capsys):
    asked = ["no-variants", "no-refit", "no-support"]
    record = bgtool.compare(maze.data, seeds=1, plain=False, preset="smoke", episodes=1, config=ACTOR, ablations=asked)
    assert [record["ablations"][name].get("changes_nothing") for name in asked] == [True, True, None]
    assert capsys.readouterr().err.count("Score on") == 2


def test_an_actor_can_start_from_a_value_that_was_backed_up_through_q(maze, folder):
    bgtool.fit(maze.data, preset="smoke", config=ACTOR | {"value": {"backup_steps": 0}})
    assert bgtool.expand(out="out.hdf5", rows=100)["added_rows"] == 100


def test_a_run_with_the_gates_off_is_still_measured_and_named_as_such(maze, folder, capsys):
    blurred = corridor()
    blurred["observations"][:, 0] += np.random.default_rng(0).normal(0, 0.3, len(blurred["rewards"]))
    assert bgtool.fit(save("blurred.hdf5", blurred), preset="smoke")["verdict"] == "skip"
    bgtool.expand(maze.run, "out.hdf5", preset="small", delta=np.inf, rows=50)
    assert "fitted with the gates off" in capsys.readouterr().err
