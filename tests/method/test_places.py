"""The table of places, on a hairpin that short recordings cover piece by piece."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from data_samples import episodes

from bgtool.backends.dispatch import Backends
from bgtool.branches.calibration import Calibration
from bgtool.branches.outcomes import where_recorded
from bgtool.data.read import read_dataset
from bgtool.expansion.plan import Order, Plan
from bgtool.expansion.starts import across_places, anywhere
from bgtool.methods.actor.method import ActorChains
from bgtool.models.value import ValueFunction
from bgtool.training.advantages import favouring_progress, favouring_returns, pace_weights, unevenness
from bgtool.training.experience import Experience
from bgtool.training.places import spread_over_places, with_places
from bgtool.training.statistics import measure_scales

GAMMA, CPU = 0.99, torch.device("cpu")
LEG, GAP, STEP = 10.0, 1.5, 0.05
LENGTH = 2 * LEG + GAP


def place(along):
    """Up one leg, across, and down the other to the goal, which lies beside the start."""
    return np.stack([np.clip(along - LEG, 0, GAP), np.minimum(np.minimum(along, LEG), LENGTH - along)], -1)


def hairpin(reward=lambda arrived, random: arrived, trips=800, headings=(-1.0, 1.0), latest_start=LENGTH, steps=40):
    random, rows = np.random.default_rng(0), []
    for _ in range(trips):
        heading, side = random.choice(headings), random.uniform(-0.1, 0.1, 2)
        along = random.uniform(0, latest_start) + heading * STEP * np.arange(steps + 1)
        along = along[: np.argmax(np.append(along > LENGTH, True)) + 1].clip(0)
        arrived = along[1:] > LENGTH
        timeouts = (np.arange(len(arrived)) == len(arrived) - 1) & ~arrived
        actions = np.full((len(arrived), 1), heading)
        rows.append((place(along[:-1]) + side, actions, 1.0 * reward(arrived, random), arrived, timeouts))
    keys = "observations", "actions", "rewards", "terminals", "timeouts"
    return read_dataset(dict(zip(keys, map(np.concatenate, zip(*rows, strict=True)), strict=True)))


def charted(dataset):
    experience = Experience(dataset, GAMMA, CPU)
    scales = with_places(measure_scales(experience, 10, GAMMA), experience, GAMMA, Backends(CPU).neighbours)
    return experience, ValueFunction(scales, 8, 1, with_q=False).requires_grad_(False)


def at(along):
    return torch.from_numpy(place(np.array(along, float))).float()


@pytest.fixture(scope="module")
def solved():
    return charted(hairpin())


@pytest.mark.parametrize("cost", [0, 1])
def test_an_untrained_value_rises_along_the_whole_route_at_the_recorded_pace(cost):
    _, value = charted(hairpin(lambda arrived, random: arrived - cost))
    along = np.arange(0.5, LENGTH - 0.5, 0.5)
    gains = (value.value(at(along)) - value.scales.return_base).numpy()
    assert (np.diff(gains) > 0).all()
    assert np.log(gains[0] / gains[-1]) / np.log(GAMMA) == pytest.approx(np.ptp(along) / STEP, rel=0.25)


def test_the_value_leads_back_from_beside_the_route(solved):
    beside = torch.tensor([[-0.2, 5.0], [GAP + 0.2, 5.0]], requires_grad=True)
    solved[1].value(beside).sum().backward()
    assert beside.grad[0, 0] > 0 > beside.grad[1, 0]


@pytest.mark.parametrize(
    "reward", [lambda arrived, random: random.random(len(arrived)), lambda arrived, _: 0 * arrived]
)
def test_there_is_no_table_unless_the_place_tells_the_reward(reward):
    assert not charted(hairpin(reward))[1].scales.charted


@pytest.mark.parametrize(("latest_start", "has_table"), [(0.5, False), (LENGTH, True)])
def test_there_is_no_table_where_most_recordings_arrive_from_one_start(latest_start, has_table):
    dataset = hairpin(trips=100, headings=(1.0,), latest_start=latest_start, steps=500)
    assert charted(dataset)[1].scales.charted == has_table


def test_the_rows_to_copy_head_for_the_goal_from_all_along_the_route(solved):
    experience, value = solved
    rows = favouring_progress(value, experience, GAMMA)
    assert (experience.steps.actions[rows] > 0).float().mean() > 0.9
    assert 0.3 < (experience.steps.states[rows, 0] < GAP / 2).float().mean() < 0.7


def chains_at(speeds, cost):
    """From several places to the goal, at these multiples of the recorded speed."""
    routes = [np.arange(1 + number, LENGTH, speed * STEP) for number, speed in enumerate(speeds)]
    arrived = np.concatenate([route == route[-1] for route in routes])
    states = place(np.concatenate(routes)).astype("f4")
    return replace(
        episodes([len(route) for route in routes], 2, 1),
        observations=states,
        next_observations=np.roll(states, -1, 0),
        rewards=arrived.astype("f4") - cost,
        terminals=arrived,
        timeouts=np.zeros_like(arrived),
    )


def repeat_weights(solved, step_error, **grown):
    experience, value = solved
    models = SimpleNamespace(value=value, scales=value.scales)
    method = ActorChains(models, None, Calibration(GAMMA, 2000, held_out_error=step_error))
    plan = Plan(None, 0, tuple(Order(name, 2000, len(some)) for name, some in grown.items()), 0, False)
    return method.finish(experience, plan, list(grown.values()), None)[1]


@pytest.mark.parametrize("cost", [0, 1])
def test_a_chain_is_weighed_by_its_pace_and_not_by_its_length(cost):
    _, value = charted(hairpin(lambda arrived, random: arrived - cost))
    weights = pace_weights(value, chains_at([1.2, 0.8, 1.2, 0.4, 1.2, 0.8], cost), GAMMA)
    assert weights[::2].min() > 0.95 and 0 < weights[3] < 0.02
    assert pace_weights(value, chains_at([1.0] * 6, cost), GAMMA) == pytest.approx(0.5, abs=0.05)


def test_only_a_gait_is_repeated_by_its_pace(solved):
    chains = chains_at([1.2, 0.8, 1.2, 0.8, 1.2, 0.8], 0)
    assert repeat_weights(solved, 0.2, chains=chains) == pytest.approx(pace_weights(solved[1], chains, GAMMA))
    assert (repeat_weights(solved, 0.0, chains=chains) == 1).all()


def test_only_openings_are_repeated_by_the_rarity_of_their_places(solved):
    chains = chains_at([1.0] * 6, 0)
    weights = repeat_weights(solved, 0.0, chains=chains, openings=chains)
    assert (weights[:6] == 1).all()
    assert (np.diff(weights[6:]) < 0).all()


def test_anchors_cover_a_route_whose_rows_crowd_into_one_place(solved):
    experience, value = solved
    rows, states = experience.rows(), experience.steps.states
    crowd = rows[(states[rows, 0] < GAP / 2) & (states[rows, 1] < 0.5)]
    chosen = spread_over_places(value.scales, experience, torch.cat([rows, crowd.repeat(300)]), 500)
    assert len(chosen) == 500 and torch.isin(chosen, crowd).float().mean() < 0.1


def test_zeal_favours_the_rows_with_the_higher_returns(solved):
    experience, value = solved
    states = (experience.steps.states[favouring_returns(value, experience, GAMMA, zeal)] for zeal in (0.0, 1.0))
    even, zealous = ((each[:, 0] > GAP / 2).float().mean() for each in states)
    assert 0.4 < even < 0.6 and zealous > 0.9


def test_more_chains_start_far_from_the_goal(solved):
    experience, value = solved
    starts = across_places(anywhere(experience), experience, value)
    assert 0.6 < (experience.steps.states[starts, 0] < GAP / 2).float().mean() < 0.8


def test_no_goal_is_seen_far_from_the_recorded_one(solved):
    scales = solved[1].scales
    features = scales.features(at([LENGTH - 0.02, 5.0]), torch.ones(2, 1))
    rewards, logits = where_recorded(scales, GAMMA, features, torch.ones(2, 2), torch.full((2,), 9.0))
    assert (logits > 0).tolist() == (rewards[:, 0] > 0.5).tolist() == [True, False]


def test_episodes_are_uneven_where_the_poor_ones_earn_little():
    assert unevenness(hairpin(lambda arrived, random: 0 * arrived + random.uniform(0.8, 1), trips=100)) == 0
    assert unevenness(hairpin(lambda arrived, random: 0 * arrived + random.choice([0.01, 1]), trips=100)) == 1
