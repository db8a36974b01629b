"""An actor's cloning and practice, and where its chains start."""

import numpy as np
import pytest
import torch
from toys import corridor

from bgtool.backends.dispatch import Backends
from bgtool.config import resolve
from bgtool.data.read import read_dataset
from bgtool.methods import constants
from bgtool.methods.actor import recipe as recipe_module
from bgtool.methods.actor.cloning import BestEpisodesLoss, cloning_job
from bgtool.methods.actor.method import ActorChains
from bgtool.methods.actor.practice import PracticeLoss
from bgtool.methods.actor.recipe import Recipe
from bgtool.methods.workshop import Workshop
from bgtool.training.rollout import roll_out


@pytest.mark.parametrize(("careful", "batch", "shares"), [(False, 9, [9, 0]), (True, 9, [5, 4]), (True, 1, [1, 0])])
def test_careful_practice_is_shared_with_the_witness(tmp_path, careful, batch, shares):
    config = resolve({"preset": "smoke", "actor": {"batch": batch}})
    backends = Backends(torch.device("cpu"))
    workshop = Workshop(read_dataset(corridor(40)), config, 100, tmp_path, tmp_path / "log", backends, None)
    models = ActorChains.networks(workshop.scales, config)
    practice, rows = PracticeLoss(models, workshop, workshop.experience.rows(), 0.5, careful), [0, 0]

    def counted(actor, world, start, *noises):
        rows[world.dynamics.head.in_features == config.world.width] += len(start)
        return roll_out(actor, world, start, *noises)

    practice.roll_out = counted
    practice().backward()
    assert rows == shares
    assert models.actor.net.head.weight.grad.isfinite().all()


def test_a_poor_world_model_calls_for_care_except_on_a_route():
    free, routed = (Recipe(1, 1.0, zeal=0.0, boldness=0.05, charted=charted) for charted in (False, True))
    assert [recipe.is_careful(error) for recipe in (free, routed) for error in (0.04, 0.2)] == [
        False,
        True,
        False,
        False,
    ]
    assert [free.restarts_at_beginnings(careful) for careful in (False, True)] == [0, 0.25]


@pytest.mark.parametrize(
    ("terminates", "even", "departures"),
    [
        (True, True, [1.6, 1.0, 0.2]),
        (True, False, [0.8, 0.8, 0.6]),
        (False, True, [0.8, 0.8, 0.2]),
        (False, False, [0.8, 0.8, 0.6]),
    ],
)
def test_the_actor_departs_farthest_from_even_episodes_that_show_how_they_end(
    tmp_path, monkeypatch, terminates, even, departures
):
    monkeypatch.setattr(recipe_module, "FEW_ROWS", 1000)
    monkeypatch.setattr(recipe_module, "unevenness", lambda dataset: float(not even))
    workshop, _ = two_ways(tmp_path)
    workshop.scales.terminates.fill_(terminates)
    recipe = Recipe.of(workshop.scales, workshop.experience.dataset, 100)
    assert [recipe.departure(error) for error in (0, 0.04, 0.2)] == pytest.approx(departures)
    assert recipe.departure(0.4) == pytest.approx(recipe.departure(0.2) / 2)


def test_on_a_route_the_actor_departs_no_farther_than_usual():
    routed = Recipe(1, 1.0, zeal=0.0, boldness=0.05, charted=True)
    assert [routed.departure(error) for error in (0, 0.04, 0.2)] == pytest.approx([0.8, 0.8, 0.2])


def two_ways(folder, **settings):
    """One episode in three pushes right and is paid well. The others push left, from the same states."""
    random, good = np.random.default_rng(0), np.repeat(np.arange(30) % 3 == 0, 50)
    arrays = {
        "observations": random.normal(size=(len(good), 2)),
        "actions": np.where(good, 0.8, -0.8)[:, None] + random.uniform(-0.2, 0.2, (len(good), 1)),
        "rewards": good + random.uniform(1, 1.1, len(good)),
        "terminals": np.arange(len(good)) % 50 == 49,
    }
    config = resolve({"preset": "smoke"}, settings)
    workshop = Workshop(read_dataset(arrays), config, 50, folder, folder / "log", Backends(torch.device("cpu")), None)
    return workshop, ActorChains.networks(workshop.scales, config)


def test_a_clone_of_the_best_episodes_does_not_average_them_with_the_rest(tmp_path):
    workshop, models = two_ways(tmp_path, actor={"cloning_steps": 200})
    loss = BestEpisodesLoss(models.actor, workshop.experience, workshop.experience.rows(), 64, seed=0)
    workshop.train(cloning_job(workshop, "clone", loss))
    loss.finish()
    assert models.actor(workshop.experience.steps.states).mean().item() == pytest.approx(0.8, abs=0.05)
    assert models.actor.noise.item() < 0.2


def test_held_practice_pays_for_departing_at_the_start(tmp_path):
    workshop, models = two_ways(tmp_path)
    practices = [PracticeLoss(models, workshop, workshop.experience.rows(), 0.5, True, held) for held in (False, True)]
    models.actor.net.head.bias.data += 3
    free, held = (torch.manual_seed(0) and practice().item() for practice in practices)
    assert held > free + 0.3


def test_few_rows_that_show_no_failure_keep_the_actor_near_all_of_them(tmp_path, monkeypatch):
    monkeypatch.setattr(recipe_module, "unevenness", lambda dataset: 0.0)
    workshop, _ = two_ways(tmp_path)
    workshop.scales.terminates.fill_(False)
    recipe = Recipe.of(workshop.scales, workshop.experience.dataset, 100)
    assert recipe.is_careful(0.01) and not recipe.follows_best_episodes(0.2)
    assert [recipe.departure(error) for error in (0.04, 0.2)] == pytest.approx([0.4, 0.2])


@pytest.mark.parametrize("many", [False, True])
def test_chains_set_off_as_the_recordings_do_be_those_few_or_many(tmp_path, monkeypatch, many):
    monkeypatch.setattr(constants, "FEW_ROWS", 1000 if many else 2000)
    workshop, models = two_ways(tmp_path)
    method = ActorChains(models, workshop.anchors, workshop.calibration)
    assert (method.starts(workshop.experience) % 50 == 0).float().mean() >= 0.5
    assert len(method.plan(workshop.experience, workshop.config).orders) == 2


def test_a_fine_world_models_weights_fade_on_few_rows(tmp_path):
    workshop, models = two_ways(tmp_path, fine_world={"learning_rate": 1e-9})
    before = models.world.dynamics.hidden[0].weight.norm().item()
    workshop.train(workshop.world_job("fine world", models.world, workshop.config.fine_world))
    assert 0.85 < models.world.dynamics.hidden[0].weight.norm().item() / before < 0.95


@pytest.mark.parametrize(("rows", "compared"), [(1000, True), (2000, False)])
def test_an_actors_chains_are_held_against_a_copy_of_many_rows(tmp_path, monkeypatch, rows, compared):
    monkeypatch.setattr(constants, "FEW_ROWS", rows)
    workshop, models = two_ways(tmp_path)
    method = ActorChains(models, workshop.anchors, workshop.calibration)
    assert (method.calibrated(support_radius=1e3).tried(workshop).calibration.lead != 0) == compared


def test_a_rollout_is_the_same_whichever_others_are_asked_for(tmp_path):
    workshop, models = two_ways(tmp_path)
    propose = ActorChains(models, workshop.anchors, workshop.calibration).proposer(
        workshop.config.branches, workshop.backends
    )
    rows = torch.arange(20, 26)
    segment, state = workshop.experience.window(rows, -9, 0), workshop.experience.steps.states[rows + 1]
    (whole, rank), (part, _) = (propose(segment, state[:, 0], state, rows) for _ in range(2))
    asked = rank > 0
    assert whole.fill(*rank.isfinite().nonzero().unbind(1)).all() and part.fill(*asked.nonzero().unbind(1)).all()

    assert torch.equal(whole.steps.states[:, :, 0], state[:, None].expand(-1, 4, -1))
    torch.testing.assert_close(whole.next_states, models.world.advance(*whole.steps[:2]))
    torch.testing.assert_close(part.steps.at(asked), whole.steps.at(asked))
    assert not part.steps.actions[~asked].any()
    assert whole.steps.actions.std(1).mean() > 0.1
