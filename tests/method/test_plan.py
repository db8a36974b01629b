from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from data_samples import episodes
from hypothesis import given, settings
from hypothesis import strategies as st

from bgtool.branches.calibration import Calibration
from bgtool.config import resolve
from bgtool.data.dataset import Dataset
from bgtool.expansion import repeats
from bgtool.expansion.rarity import rarity_weights
from bgtool.methods.actor.method import ActorChains
from bgtool.methods.chained import rows_to_add
from bgtool.methods.diffusion.method import DiffusionChains
from bgtool.training.experience import Experience


def plan_for(
    trust=1.0,
    error=0.0,
    from_resets=False,
    method=DiffusionChains,
    charted=False,
    terminates=False,
    count=100_000,
    levels=(),
):
    """For `count` rows that are one run, or episodes of 500."""
    rows, ends = np.zeros((count, 1), "f4"), np.arange(count) % 500 == 499
    resets = np.arange(0, count, 500) if from_resets else np.zeros(1, int)
    continues = ~ends if from_resets else np.arange(count) < count - 1
    dataset = Dataset(
        rows, rows, rows[:, 0], ends & terminates, ends & ~np.array(terminates), continues, ends | True, resets, Path()
    )
    value = SimpleNamespace(promise=lambda states: states[:, 0], scales=SimpleNamespace(charted=False))
    scales = SimpleNamespace(charted=charted, horizon=10, reward_levels=levels, change_std=torch.ones(1, 1))
    models = SimpleNamespace(value=value, scales=scales)
    fitted = method(models, None, Calibration(0.99, 600, held_out_error=error, trust=trust, reach=80))
    return fitted.plan(Experience(dataset, 0.99, torch.device("cpu")), resolve({"preset": "small"}))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 9), st.sampled_from([0.0, 0.5, 3.0])), min_size=1, max_size=6),
    st.integers(1, 200),
)
def test_repeats_fill_the_rows_exactly_with_true_returns_to_go(pairs, rows):
    lengths, weights = map(np.array, zip(*pairs, strict=True))
    unique = episodes(lengths)
    order, sizes = repeats.sequence(lengths, weights, rows, exact=True)
    written = np.concatenate([piece.rewards for piece in repeats.pieces(unique, order, sizes)])
    ends = np.cumsum(lengths)
    assert len(written) == rows
    assert (sizes[:-1] == lengths[order[:-1]]).all()
    assert written.tolist() == [
        reward for end, size in zip(ends[order], sizes, strict=True) for reward in unique.rewards[end - size : end]
    ]
    assert not weights.any() or weights[order[len(lengths) :]].all()


def test_repeats_follow_the_weights_and_a_few_chains_do_not_fill_the_file():
    lengths, weights = np.full(4, 100), np.array([1.0, 3.0, 0.0, 0.0])
    order, sizes = repeats.sequence(lengths, weights, 3_000_000, exact=False)
    assert sizes.sum() == 30_000
    assert np.bincount(order).tolist() == pytest.approx([75, 223, 1, 1], abs=2)
    assert repeats.sequence(lengths, weights, 20_000, exact=False)[1].sum() == 20_000


@pytest.mark.parametrize(
    ("rows", "width", "unique", "added"),
    [
        (10**5, 4, 1000, 800_000),
        (2 * 10**6, 4, 1000, 8 * 10**6),
        (4 * 10**6, 4, 1000, 12 * 10**6),
        (10**5, 2048, 1000, 300_000),
        (10**4, 4, 240_000, 1_920_000),
        (10**4, 2048, 240_000, 240_000),
    ],
)
def test_added_rows_outnumber_the_recorded_ones_as_far_as_the_file_stays_handy(rows, width, unique, added):
    states = np.broadcast_to(np.float32(0), (rows, width))
    flags = states[:, 0]
    assert (
        rows_to_add(Dataset(states, states[:, :2], flags, flags, flags, flags, flags, flags, Path()), unique) == added
    )


def test_openings_are_where_episodes_may_start_anywhere_or_routes_are_long():
    assert plan_for().orders[1][1:3] == (100, 120_000)
    assert len(plan_for(from_resets=True).orders) == len(plan_for(method=ActorChains, levels=(0, 1)).orders) == 1
    assert plan_for(from_resets=True, method=ActorChains, charted=True, terminates=True).orders[1][1:3] == (40, 120_000)


def test_a_gait_gets_no_openings():
    assert len(plan_for(error=0.2, from_resets=True, method=ActorChains, charted=True, terminates=True).orders) == 1


@pytest.mark.parametrize(
    ("error", "charted", "count", "unique"),
    [
        (0.2, True, 1_000_000, 960_000),
        (0.2, True, 500_000, 500_000),
        (0.2, True, 20_000, 240_000),
        (0.0, True, 1_000_000, 240_000),
        (0.2, False, 1_000_000, 240_000),
    ],
)
def test_a_gait_on_a_route_gets_more_unique_rows_where_there_is_room_to_repeat_the_best(error, charted, count, unique):
    plan = plan_for(error=error, from_resets=True, method=ActorChains, charted=charted, terminates=True, count=count)
    assert sum(order.rows for order in plan.orders) == unique


def test_chains_that_never_get_through_are_cut_short():
    assert [plan_for(trust=trust).orders[0].length for trust in (1.0, 0.5, 0.0)] == [600, 600, 40]


def test_an_episode_in_a_rare_place_gets_more_weight():
    weights = rarity_weights(np.repeat([0] * 9 + [1], 50), np.full(10, 50), np.arange(10) >= 5)
    assert (weights[:5] == 1).all()
    assert weights[5:].mean() == pytest.approx(1)
    assert weights[9] > 5 * weights[8]


@pytest.mark.parametrize("count", [20_000, 100_000])
def test_against_rivals_an_actor_sets_off_right_at_resets_and_gets_openings(count):
    plan = plan_for(error=0.05, from_resets=True, method=ActorChains, count=count)
    anywhere, firsts = plan.starts.chunk(2)
    assert (firsts % 500 == 0).all()
    assert len((anywhere % 500).unique()) > 400
    assert len(plan.orders) == 2


def test_with_sparse_rewards_an_actor_sets_off_from_resets_and_from_each_of_the_next_steps():
    starts = plan_for(from_resets=True, method=ActorChains, count=20_000, levels=(0, 1)).starts
    delays = starts[len(starts) // 2 :] % 500
    assert delays.unique().tolist() == list(range(60))
    assert (delays == 0).float().mean() == pytest.approx(0.21, abs=0.01)


@pytest.mark.parametrize(
    ("change", "rows"),
    [
        ({}, 20),
        ({"error": 0.05}, 0),
        ({"count": 100_000}, 0),
        ({"from_resets": False}, 0),
        ({"levels": (0, 1)}, 0),
        ({"trust": 0.0}, 0),
    ],
)
def test_whole_chains_from_a_poor_world_model_of_few_rows_are_led_in(change, rows):
    usual = {"error": 0.2, "from_resets": True, "method": ActorChains, "count": 20_000}
    assert len(plan_for(**usual | change).lead_in) == rows
