"""The whole method, gates on, in a world whose physics and best policy are known."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
import torch
from data_samples import load, save
from toys import added_episodes, corridor

import bgtool
from bgtool.config import merged
from bgtool.runs.run import Run

ARRAYS = corridor(400)
ROWS = len(ARRAYS["rewards"])
BRIEF = {
    "preset": "smoke",
    "value": {"steps": 300, "batch": 256, "scouts": 200, "refit_steps": 200},
    "denoiser": {"steps": 200, "batch": 64},
    "world": {"steps": 400, "batch": 256, "learning_rate": 0.01},
    "fine_world": {"steps": 300, "batch": 256, "learning_rate": 0.01},
    "actor": {"steps": 100, "batch": 64, "cloning_steps": 100, "above_error": 0.01},
    "branches": {"gated": True, "keep_steps": 5, "variants": 8, "anchors": 5000},
}
VARIANTS = {"chain": {}, "paper": {"method": "paper"}, "actor": {"actor": {"above_error": 0}}}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    home = tmp_path_factory.mktemp("corridor")
    data = save(home / "corridor.hdf5", ARRAYS)
    with contextlib.chdir(home):
        return {name: bgtool.fit(data, home / name, config=merged(BRIEF, own))["run"] for name, own in VARIANTS.items()}


@pytest.mark.parametrize("name", ["chain", "actor"])
def test_chains_are_true_and_beat_the_recordings(runs, folder, name):
    record = bgtool.expand(runs[name], "out.hdf5", rows=1000, config={"branches": {"openings": 0}})
    assert ("sampler" in record["backends"]) == (name == "chain")
    episodes = added_episodes("out.hdf5", ROWS)
    assert np.mean([episode["terminals"][-1] for episode in episodes]) > 0.9 > 2 * ARRAYS["terminals"].sum() / 400
    for episode in episodes:
        states, following = episode["observations"], episode["next_observations"]
        np.testing.assert_allclose(following[:, 0], states[:, 0] + 0.05 * episode["actions"][:, 0], atol=2e-3)
        np.testing.assert_array_equal(following[:-1], states[1:])
        np.testing.assert_array_equal(episode["rewards"], episode["terminals"])
        assert (states[:, 1:] == [7, states[0, 2]]).all()
        assert np.abs(episode["infos/filter_error"]).max() < 0.5
        assert not episode["terminals"][-1] or following[-1, 0] > 0.55
    assert 1.5 < max(episode["actions"].max() for episode in episodes) <= 2
    assert record["accepted"] + sum(record["rejected"].values()) == record["candidates"]
    assert (record["target_return"], record["verdict"]) == (1, "use")


def test_the_paper_joins_recorded_segments_to_single_branches(runs, folder):
    bgtool.expand(runs["paper"], "out.hdf5", delta=1.0)
    episodes = added_episodes("out.hdf5", ROWS)
    assert any(episode["terminals"][-1] for episode in episodes)
    for episode in episodes:
        assert len(episode["rewards"]) == 20 or episode["terminals"][-1]
        assert episode["infos/synthetic"].tolist() == [False] * 10 + [True] * (len(episode["rewards"]) - 10)
        np.testing.assert_array_equal(
            episode["observations"][:10], ARRAYS["observations"][episode["infos/source_row"][:10]]
        )
        assert (episode["observations"][:, 1:] == episode["observations"][0, 1:]).all()
        assert np.abs(episode["infos/filter_error"]).max() < 1.0
        assert set(episode["rewards"][:-1]) <= {0, 1}


@pytest.mark.parametrize("method", VARIANTS)
def test_the_value_rises_towards_the_goal_within_what_rewards_allow(runs, method):
    value = Run.open(runs[method]).fitted(torch.device("cpu")).models.value
    with torch.no_grad():
        values = value.value(torch.tensor([[x, 7.0, 0.0] for x in (-0.5, 0.0, 0.3, 0.55)]))
    assert (values.diff() > 0).all()
    assert 0 <= values[0] < 0.5 < values[-1] <= 1


def test_practice_moves_the_actor_towards_the_goal_as_far_as_it_may(runs):
    actor = Run.open(runs["actor"]).fitted(torch.device("cpu")).models.actor
    with torch.no_grad():
        actions = actor(torch.from_numpy(ARRAYS["observations"]))
    assert actor.noise.item() == pytest.approx(ARRAYS["actions"].std(), rel=0.1)
    assert 0.5 < (actions.mean().item() - ARRAYS["actions"].mean()) / actor.noise.item() < 1.2


def test_an_actor_starts_at_resets_and_mid_episode(runs, folder):
    bgtool.expand(runs["actor"], "out.hdf5")
    sources = [episode["infos/source_row"][0] for episode in added_episodes("out.hdf5", ROWS)]
    assert 0.05 < np.roll(ARRAYS["terminals"] | ARRAYS["timeouts"], 1)[sources].mean() < 0.2


@pytest.mark.parametrize("name", ["chain", "actor"])
def test_when_nothing_passes_the_suggested_delta_works(runs, folder, name):
    with pytest.raises(bgtool.BgtoolError, match="Try --delta") as failure:
        bgtool.expand(runs[name], "out.hdf5", delta=1e-9, rows=200)
    assert [path.name for path in folder.iterdir()] == [".bgtool"]
    suggested = float(str(failure.value).split()[-1].rstrip("."))
    assert bgtool.expand(runs[name], "out.hdf5", delta=suggested, rows=200)["added_rows"] == 200


@pytest.mark.parametrize("above_error", [0.01, np.inf])
def test_unpredictable_physics_is_skipped_unless_rows_are_asked_for(folder, capsys, above_error):
    noise = np.random.default_rng(0).normal(0, 0.2, (ROWS, 3)).astype("f4")
    config = merged(BRIEF, {"value": {"steps": 60, "refits": 0}, "actor": {"above_error": above_error}})
    fitted = bgtool.fit(save("noisy.hdf5", ARRAYS | {"observations": ARRAYS["observations"] + noise}), config=config)
    assert (fitted["verdict"], "physics was not learned" in fitted["reasons"][0]) == ("skip", True)
    capsys.readouterr()
    record = bgtool.expand(out="out.hdf5")
    assert (record["verdict"], record["reasons"], record["added_rows"]) == ("skip", fitted["reasons"], 0)
    assert fitted["reasons"][0] in capsys.readouterr().err
    np.testing.assert_array_equal(load("out.hdf5")["actions"], ARRAYS["actions"])
    assert bgtool.expand(out="more.hdf5", rows=30, delta=np.inf)["added_rows"] == 30


def balancing(episodes):
    """A pole that falls ever faster, under random pushes. Each step that it stays up earns 1."""
    random, rows = np.random.default_rng(0), []
    for _ in range(episodes):
        tilt = random.uniform(-0.1, 0.1)
        while abs(tilt) < 1:
            push = random.uniform(-1, 1)
            following = 1.3 * tilt + 0.9 * push
            rows.append(([tilt], [push], float(abs(following) < 1), abs(following) >= 1, [following]))
            tilt = following
    keys = "observations", "actions", "rewards", "terminals", "next_observations"
    return dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))


def test_where_ends_are_failures_an_actor_lasts_with_less_noise_than_random_data_has(folder):
    arrays = balancing(2000)
    settings = {"episode_limit": 100, "denoiser": {"horizon": 5}, "actor": {"steps": 400, "learning_rate": 0.01}}
    fitted = bgtool.fit(arrays, "run", config=merged(BRIEF, settings))
    method = Run.open("run").fitted(torch.device("cpu"))
    assert (fitted["proposer"], fitted["verdict"]) == ("actor", "use")
    assert method.models.actor.noise.item() < 0.6 * arrays["actions"].std()
    assert method.calibration.earned > 50 > 5 * arrays["rewards"].sum() / 2000


def test_an_actor_whose_steps_are_disputed_practises_again(runs, folder, monkeypatch):
    monkeypatch.setattr("bgtool.methods.actor.constants.MOST_DISPUTES", -1)
    again = bgtool.fit(Run.open(runs["actor"]).dataset().path, "again", config=merged(BRIEF, VARIANTS["actor"]))["run"]
    once, twice = (Path(run, "log.jsonl").read_text().count('"actor"') for run in (runs["actor"], again))
    assert twice == 2 * once > 0
