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
from bgtool.methods.diffusion.method import DiffusionChains
from bgtool.training.experience import Experience


def plan_for(trust=1.0, from_resets=False, method=DiffusionChains, charted=False, terminates=False):
    """For 100,000 rows that are one run, or episodes of 500."""
    rows, ends = np.zeros((100_000, 1), "f4"), np.arange(100_000) % 500 == 499
    resets = np.arange(0, 100_000, 500) if from_resets else np.zeros(1, int)
    continues = ~ends if from_resets else np.arange(100_000) < 99_999
    dataset = Dataset(
        rows, rows, rows[:, 0], ends & terminates, ends & ~np.array(terminates), continues, ends | True, resets, Path()
    )
    value = SimpleNamespace(promise=lambda states: states[:, 0], scales=SimpleNamespace(charted=False))
    models = SimpleNamespace(value=value, scales=SimpleNamespace(charted=charted, horizon=10))
    fitted = method(models, None, Calibration(0.99, 600, trust=trust, reach=80))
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


def test_repeats_follow_the_weights_and_chains_without_any_shrink_the_file():
    order, sizes = repeats.sequence(np.full(4, 100), np.array([1.0, 3.0, 0.0, 0.0]), 3_000_000, exact=False)
    assert sizes.sum() == 1_500_000
    assert np.bincount(order).tolist() == pytest.approx([3750, 11250, 1, 1], abs=4)


def test_openings_are_where_episodes_may_start_anywhere_or_routes_are_long():
    assert plan_for().orders[1][1:3] == (100, 120_000)
    assert len(plan_for(from_resets=True).orders) == len(plan_for(method=ActorChains).orders) == 1
    assert plan_for(from_resets=True, method=ActorChains, charted=True, terminates=True).orders[1][1:3] == (40, 120_000)


def test_chains_that_never_get_through_are_cut_short():
    assert [plan_for(trust=trust).orders[0].length for trust in (1.0, 0.5, 0.0)] == [600, 600, 40]


def test_an_episode_in_a_rare_place_gets_more_weight():
    weights = rarity_weights(np.repeat([0] * 9 + [1], 50), np.full(10, 50), np.arange(10) >= 5)
    assert (weights[:5] == 1).all()
    assert weights[5:].mean() == pytest.approx(1)
    assert weights[9] > 5 * weights[8]
