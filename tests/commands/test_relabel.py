import json
import sys
from pathlib import Path

import numpy as np
import pytest
from data_samples import flat_trips, load, without
from typer.testing import CliRunner

import bgtool
from bgtool import BgtoolError
from bgtool.cli.commands import app
from bgtool.data.read import read_dataset
from bgtool.data.reward_function import load_reward

TRIPS = flat_trips()
MODULE = """
def reward(observations, actions, next_observations):
    return -abs(next_observations[:, 0]), next_observations[:, 0] > 2
"""


def rightwards(observations, actions, next_observations):
    next_observations -= observations  # In place, which must not reach the file.
    return next_observations[:, :1], np.zeros(len(actions))


def test_ogbenchs_own_file_gets_rewards_from_a_module_in_the_working_directory(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("far_right.py").write_text(MODULE)
    raw = {"observations": TRIPS["observations"], "actions": TRIPS["actions"], "terminals": TRIPS["timeouts"]}
    np.savez("raw.npz", **raw, qpos=TRIPS["observations"][:, :2])
    done = CliRunner().invoke(app, "relabel raw.npz --reward far_right:reward --out labelled.hdf5")
    assert json.loads(done.stdout.splitlines()[-1])["dataset"] == "labelled.hdf5"
    written = load("labelled.hdf5")
    reached = np.where(TRIPS["timeouts"], TRIPS["observations"][:, 0], TRIPS["next_observations"][:, 0])
    np.testing.assert_array_equal(written["rewards"], -abs(reached))
    np.testing.assert_array_equal(written["terminals"], reached > 2)
    np.testing.assert_array_equal(written["timeouts"], TRIPS["timeouts"] & (reached <= 2))
    np.testing.assert_array_equal(written["qpos"], TRIPS["observations"][:, :2])
    assert written["terminals"].any() and not read_dataset("labelled.hdf5").problems


def test_old_terminals_end_episodes_only_where_a_reset_follows(folder):
    on_goal = TRIPS["rewards"] > 0
    arrays = without(TRIPS, "next_observations") | {"terminals": on_goal, "rewards": np.full(1200, np.nan)}
    bgtool.relabel(arrays, rightwards, "new.hdf5")
    written, known = load("new.hdf5"), ~TRIPS["timeouts"]
    np.testing.assert_array_equal(written["timeouts"], TRIPS["timeouts"])
    np.testing.assert_array_equal(written["next_observations"][known], TRIPS["next_observations"][known])
    np.testing.assert_array_equal(written["rewards"], (written["next_observations"] - TRIPS["observations"])[:, 0])


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda states, *_: states["x"], "raised IndexError"),
        (lambda states: 0, "raised TypeError"),
        (lambda states, *_: states[:, 0], "returned ndarray, not a pair"),
        (lambda states, *_: (states, states[:, 0] > 0), r"rewards of shape \(1200, 4\) for 1,200 steps"),
        (lambda states, *_: (states[:, 0], False), r"terminals of shape \(\)"),
        (lambda states, *_: (states[:, 0] * np.nan, states[:, 0] > 0), "1,200 NaN or infinite rewards"),
        (lambda states, *_: (states[:, 0], states[:, 0]), "neither 0 nor 1"),
        (lambda states, *_: (states[:, 0], None), "not numbers"),
        ("reward", "Write module:function"),
        ("no_such_module:reward", "No module named 'no_such_module'"),
        ("math:reward", "has no attribute 'reward'"),
        ("math:pi", "not a function"),
    ],
)
def test_a_faulty_function_is_named_and_nothing_is_written(folder, monkeypatch, reward, message):
    monkeypatch.setattr(sys, "path", [*sys.path])
    with pytest.raises(BgtoolError, match=message):
        bgtool.relabel(TRIPS, reward, "new.hdf5")
    assert not list(folder.iterdir())


def test_a_callable_is_named_as_its_flag_would_be():
    assert load_reward(rightwards).name == f"{__name__}:rightwards"


def test_an_expanded_file_and_the_input_are_refused(maze, folder):
    for data, out, message in (maze.expanded, "new.hdf5", "is expanded"), (maze.data, maze.data, "overwrite the input"):
        with pytest.raises(BgtoolError, match=message):
            bgtool.relabel(data, rightwards, out, force=True)
