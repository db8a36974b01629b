"""Weights and targets where rewards are costs, are shifted, or recordings are cut off."""

from dataclasses import replace

import numpy as np
import pytest
from data_samples import episodes

from bgtool.data.read import read_dataset
from bgtool.expansion.endings import flagged_as_recorded, with_natural_ends
from bgtool.expansion.returns import gains
from bgtool.expansion.target import recommend, target_of
from bgtool.methods import measuring


def flagged(*parts):
    """Each part is an episode's rewards, and whether it terminates."""
    ends = np.concatenate([np.arange(len(rewards)) == len(rewards) - 1 for rewards, _ in parts])
    terminals = ends & np.concatenate([[terminates] * len(rewards) for rewards, terminates in parts])
    rewards = np.concatenate([rewards for rewards, _ in parts]).astype("f4")
    return {"rewards": rewards, "terminals": terminals, "timeouts": ends & ~terminals}


def recorded(*parts):
    arrays = flagged(*parts)
    actions = np.random.default_rng(0).normal(size=(len(arrays["rewards"]), 1))
    return read_dataset(arrays | {"observations": actions.cumsum(0) - actions, "actions": actions})


def chains(*parts):
    blank = episodes([len(rewards) for rewards, _ in parts])
    return replace(blank, source_row=blank.source_row * 0, **flagged(*parts))


def trip(steps):
    return [-1] * steps + [0], True


CUT_OFF = [([-1] * 200, False)] * 30


def test_a_long_way_to_the_goal_beats_a_recording_that_was_cut_off():
    found = gains(chains(trip(280), ([-1] * 1000, False)), recorded(*CUT_OFF), 1000)
    assert found[0] > 650
    assert found[1] == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize("shift", [-1, 5])
def test_a_constant_on_every_reward_changes_no_gain(shift):
    pieces, whole = [np.arange(size) % 7 == 0 for size in (30, 5, 60)], [np.arange(100) > first for first in (40, 95)]

    def gain(by):
        return gains(chains(*[(r + by, False) for r in whole]), recorded(*[(r + by, False) for r in pieces]), 100)

    assert gain(shift) == pytest.approx(gain(0), abs=1e-3)
    assert gain(shift)[0] > 0 > gain(shift)[1]


def test_of_two_equal_returns_the_sooner_is_the_better():
    sooner, later = gains(chains(([0] * 10 + [1], True), ([0] * 90 + [1], True)), recorded(([0] * 50 + [1], True)), 100)
    assert sooner > 0 > later


def test_a_target_of_costs_covers_the_hardest_starts_and_one_of_rewards_the_best():
    steps = np.arange(5, 305, 5)
    assert -300 <= target_of(chains(*map(trip, steps)), -steps) <= -270
    assert target_of(chains(*[([1] * count, False) for count in steps]), steps) > 265


def test_a_target_leaves_slack_only_where_few_recordings_arrive():
    assert recommend(recorded(trip(40), *CUT_OFF), 1000, added=-300)[0] == -390
    assert recommend(recorded(*map(trip, range(300, 900, 50))), 1000, added=-300)[0] == -300


@pytest.mark.parametrize(("added", "target"), [(-100, -130), (-145, -145), (-157, -157), (-165, -165), (-200, -260)])
def test_slack_never_asks_for_the_return_that_recordings_are_cut_off_with(added, target):
    rows_on_the_goal = [([0], True)] * 100
    assert recommend(recorded(trip(40), *rows_on_the_goal, *CUT_OFF), 1000, added=added)[0] == target


def test_on_few_rows_chains_need_only_beat_the_weaker_recordings():
    def gain(steps):
        data = recorded(([1] * steps, False), ([3] * steps, False))
        even = chains(*[([2] * 100, False)] * 2)
        return measuring.gain(replace(even, source_row=np.repeat([0, steps], 100)), data, 100)[0]

    assert gain(100) == pytest.approx(100, rel=0.05)
    assert gain(30_000) == pytest.approx(0, abs=0.1)


def test_no_target_comes_from_a_row_on_the_goal_or_from_a_short_fragment():
    assert recommend(recorded(trip(40), *[([0], True)] * 20, trip(60), trip(80), *CUT_OFF), 1000)[0] == -60
    assert recommend(recorded(([-2] * 100, False), ([-1] * 100, False), ([-1] * 3, False)), 100)[0] == -100


def test_recordings_that_always_stop_on_arrival_end_chains_there_with_a_timeout():
    arriving = recorded(*[([0] * count + [1], False) for count in range(10, 20)])
    assert with_natural_ends(arriving).terminals.sum() == 10
    written = flagged_as_recorded(chains(([0, 1], True)), arriving)
    assert (written.timeouts.tolist(), written.terminals.any()) == ([False, True], False)
    staying = recorded(*[([0] * count + [1] * 5, False) for count in range(10, 20)])
    assert not with_natural_ends(staying).terminals.any()
