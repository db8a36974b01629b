"""Keeping an actor to the best episodes' states, where those last and others fail."""

import numpy as np
import pytest
import torch
from toys import circling

import bgtool
from bgtool.backends.dispatch import Backends
from bgtool.config import resolve
from bgtool.data.read import read_dataset
from bgtool.methods.actor import recipe
from bgtool.methods.actor.method import ActorChains
from bgtool.methods.actor.practice import PracticeLoss
from bgtool.methods.actor.track import Track
from bgtool.methods.workshop import Workshop
from bgtool.runs.run import Run
from bgtool.training.experience import Experience


def workshop_of(arrays, folder):
    config, backends = resolve({"preset": "smoke"}), Backends(torch.device("cpu"))
    return Workshop(read_dataset(arrays), config, 40, folder, folder / "log", backends, None)


@pytest.mark.parametrize(
    ("data", "limit", "few_rows", "tracked"),
    [
        ({}, 40, 50_000, True),
        ({}, 42, 50_000, True),
        ({}, 80, 50_000, False),  # The best were cut short, and might have failed too.
        ({"failures": False}, 40, 50_000, False),
        ({}, 40, 100, False),
    ],
)
def test_there_is_a_track_where_few_rows_show_how_to_last_and_the_world_model_is_poor(
    tmp_path, monkeypatch, data, limit, few_rows, tracked
):
    monkeypatch.setattr(recipe, "FEW_ROWS", few_rows)
    workshop = workshop_of(circling(**data), tmp_path)
    found = recipe.Recipe.of(workshop.scales, workshop.experience.dataset, limit)
    assert [found.keeps_to_track(error) for error in (0.2, 0.01)] == [tracked, False]


def test_the_distance_is_to_the_best_episodes_alone_and_in_any_units(tmp_path):
    distances = []
    for unit in np.float32([1, 1, 1]), np.float32([1024, 1, 1]):
        arrays = circling()
        workshop = workshop_of(arrays | {"observations": unit * arrays["observations"]}, tmp_path)
        track, states = Track(workshop), workshop.experience.steps.states
        distances.append(track.distance(states))
        assert distances[-1][track.rows].max() == 0
        assert distances[-1][workshop.experience.steps.terminals].min() > 5
        assert set(track.restarts().tolist()) == set(track.rows.tolist())
    torch.testing.assert_close(*distances)


def test_a_column_that_tells_episodes_apart_adds_no_distance(tmp_path):
    arrays = circling()
    plain = workshop_of(arrays, tmp_path)
    tags = np.cumsum(np.roll(arrays["terminals"] | arrays["timeouts"], 1))
    tagged = workshop_of(arrays | {"observations": np.column_stack([arrays["observations"], tags])}, tmp_path)
    torch.testing.assert_close(*(Track(each).distance(each.experience.steps.states) for each in (plain, tagged)))


def test_the_pull_is_towards_the_track_and_finite_on_it(tmp_path):
    workshop = workshop_of(circling(), tmp_path)
    track, on = Track(workshop), workshop.experience.steps.states[:20]
    states = torch.stack([on, on * torch.tensor([2, 2, 1])]).requires_grad_()
    track.distance(states).sum().backward()
    assert states.grad.isfinite().all()
    assert ((states.grad * states)[1, :, :2].sum(-1) > 0).all()


def test_practice_risks_more_away_from_the_track(tmp_path):
    workshop = workshop_of(circling(), tmp_path)
    models, track = ActorChains.networks(workshop.scales, workshop.config), Track(workshop)

    def added_hazard(rows):
        practices = (PracticeLoss(models, workshop, rows, 0.5, False, track=each) for each in (None, track))
        free, pulled = (torch.manual_seed(0) and practice._roll_out()[2][:, 0].mean() for practice in practices)
        return pulled - free

    assert added_hazard(workshop.experience.steps.terminals.nonzero()[:, 0]) > 3 * added_hazard(track.rows) > 0


@pytest.mark.parametrize("failures", [True, False])
def test_the_track_takes_the_place_of_the_lead_in_and_a_run_remembers_it(folder, monkeypatch, failures):
    monkeypatch.setattr("bgtool.methods.actor.constants.POOR_ERROR", 0)
    config = {"preset": "smoke", "actor": {"above_error": 0}}
    assert bgtool.fit(circling(failures=failures), "run", episode_limit=40, config=config)["tracked"] == failures
    run = Run.open("run")
    experience = Experience(run.dataset(), 0.9, torch.device("cpu"))
    assert bool(run.fitted(experience.device).plan(experience, run.config).lead_in) != failures
