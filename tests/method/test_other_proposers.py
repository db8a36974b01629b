"""The closed loop and bridges, gates on, in a world whose physics is known."""

import contextlib

import numpy as np
import pytest
import torch
from data_samples import save
from toys import added_episodes, corridor

import bgtool
from bgtool.config import ABLATIONS, merged, resolve
from bgtool.methods.steered import bridges
from bgtool.runs.run import Run

ARRAYS = corridor(300)
ROWS = len(ARRAYS["rewards"])
ARRAYS["observations"][:, 2] = 0  # A tag of its own would keep each recording apart from all others.
BRIEF = {
    "preset": "smoke",
    "value": {"steps": 200, "batch": 256, "refits": 0},
    "denoiser": {"steps": 200},
    "world": {"steps": 200, "batch": 256, "learning_rate": 0.01},
    "fine_world": {"steps": 200, "batch": 256, "learning_rate": 0.01},
    "branches": {"gated": True, "keep_steps": 5, "anchors": 5000, "unique_rows": 20_000},
}
FORMS = ["closed-loop", "bridges"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    home = tmp_path_factory.mktemp("corridor")
    data = save(home / "corridor.hdf5", ARRAYS)
    with contextlib.chdir(home):
        return {name: bgtool.fit(data, home / name, config=merged(BRIEF, ABLATIONS[name]))["run"] for name in FORMS}


@pytest.mark.parametrize("name", FORMS)
def test_added_episodes_are_true_and_beat_the_recordings(runs, folder, name):
    record = bgtool.expand(runs[name], "out.hdf5", rows=2000)
    assert (Run.open(runs[name]).manifest["chosen_method"], record["verdict"]) == (name, "use")
    assert record["accepted"] + sum(record["rejected"].values()) == record["candidates"]
    episodes = added_episodes("out.hdf5", ROWS)
    assert np.mean([episode["terminals"][-1] for episode in episodes]) > 2 * ARRAYS["terminals"].sum() / 300
    for episode in episodes:
        states, following = episode["observations"][:, 0], episode["next_observations"][:, 0]
        known = episode["infos/synthetic"] | ~episode["terminals"]
        np.testing.assert_allclose(following[known], (states + 0.05 * episode["actions"][:, 0])[known], atol=0.01)
        np.testing.assert_array_equal(following[:-1], states[1:])


def test_a_bridged_episode_says_where_each_row_came_from(runs, folder):
    bgtool.expand(runs["bridges"], "out.hdf5")
    episodes = added_episodes("out.hdf5", ROWS)
    assert 0 < np.concatenate([episode["infos/synthetic"] for episode in episodes]).mean() < 0.5
    for episode in episodes:
        generated, sources = episode["infos/synthetic"], episode["infos/source_row"]
        assert generated.any() and not generated[0] and not episode["terminals"][generated].any()
        for key in "observations", "actions", "rewards", "terminals":
            np.testing.assert_array_equal(episode[key][~generated], ARRAYS[key][sources[~generated]])
        np.testing.assert_array_equal(sources[1:][generated[1:]], sources[:-1][generated[1:]])


def test_the_verdict_says_when_few_bridges_are_found(runs):
    fitted = Run.open(runs["bridges"]).fitted(torch.device("cpu"))
    verdict, reasons = fitted.calibrated(trust=0.01).verdict()
    assert verdict == "skip" and reasons[0].startswith("Few bridges were found: 1.0%")


def test_a_bridge_that_misses_its_landing_is_not_written(runs, folder, monkeypatch):
    monkeypatch.setattr(bridges, "corrected", lambda world, states, actions, landings: torch.full_like(actions, -2))
    with pytest.raises(bgtool.BgtoolError, match="No chain got through"):
        bgtool.expand(runs["bridges"], "out.hdf5", config={"branches": {"unique_rows": 400, "support": False}})


def test_the_proposer_is_fixed_by_fit_and_needs_chains(runs, folder):
    with pytest.raises(bgtool.BgtoolError, match="fixed when"):
        bgtool.expand(runs["bridges"], "out.hdf5", config=ABLATIONS["closed-loop"])
    with pytest.raises(bgtool.BgtoolError, match="needs the method chain"):
        resolve({"preset": "small", "method": "paper"}, ABLATIONS["bridges"])
