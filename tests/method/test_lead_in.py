"""Chains that set off on the best recording's own rows."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from data_samples import episodes

from bgtool.branches.calibration import Calibration
from bgtool.data.dataset import Dataset
from bgtool.expansion.lead_in import led_in, with_lead_in
from bgtool.expansion.plan import Plan
from bgtool.methods.actor.method import ActorChains
from bgtool.training.experience import Experience


def recordings(length, firsts, rewards, width=1):
    """Episodes that begin at the states `firsts`, move on by 1 a step, and earn one of the `rewards` on each."""
    states = np.repeat((np.array(firsts)[:, None] + np.arange(length)).reshape(-1, 1), width, 1).astype("f4")
    ends, resets = np.arange(len(states)) % length == length - 1, np.arange(0, len(states), length)
    earned = np.repeat(rewards, length).astype("f4")
    return Dataset(states, -states, earned, ends & False, ends, ~ends, ends | True, resets, Path())


def planned(dataset, starts):
    experience, scales = Experience(dataset, 0.99, torch.device("cpu")), SimpleNamespace(change_std=torch.ones(1, 1))
    return with_lead_in(Plan(torch.tensor(starts), 1, (), 0, False), experience, scales, 200)


def test_resets_like_the_best_recordings_move_along_it_and_other_starts_stay():
    dataset = recordings(200, firsts=[0.1, 0, 5], rewards=[1, 3, 2])
    plan = planned(dataset, [400, 7, 290] + [0, 200] * 300)
    assert plan.lead_in == range(200, 220)
    assert plan.starts[:3].tolist() == [400, 7, 290]
    assert plan.starts[3:].unique().tolist() == list(range(210, 220))


def test_a_recording_is_not_the_best_for_being_cut_off_before_it_paid_its_costs():
    dataset = recordings(200, firsts=[0, 0, 0], rewards=[-3, -1, -3])
    dataset.timeouts[9] = True
    assert planned(dataset, [0]).lead_in == range(200, 220)


@pytest.mark.parametrize("length", [2, 3, 30])
def test_a_lead_in_takes_at_most_half_of_a_short_recording(length):
    plan = planned(recordings(length, firsts=[0, 0], rewards=[1, 2]), [0] * 50)
    assert len(plan.lead_in) == (length - 1) // 2
    assert length <= plan.starts.min() <= plan.starts.max() < 1.5 * length


def test_the_recordings_earlier_rows_come_first_and_the_limit_holds():
    chains = episodes([4, 9, 9])
    ends = np.isin(np.arange(22), [3, 12, 21])
    chains = replace(chains, source_row=np.repeat([22, 23, 5], [4, 9, 9]), terminals=ends, timeouts=ends & False)
    dataset = recordings(20, firsts=[0, 100], rewards=[1, 2], width=chains.observations.shape[1])
    dataset = replace(dataset, actions=dataset.actions[:, :1].repeat(chains.actions.shape[1], 1))
    found = led_in(chains, dataset, range(20, 30), limit=10)
    assert found.lengths.tolist() == [6, 10, 9]
    assert found.terminals[found.starts + found.lengths - 1].tolist() == [True, False, True]
    assert found.timeouts.nonzero()[0].tolist() == [15]
    copies = [0, 1, 6, 7, 8]
    assert found.source_row[copies].tolist() == [20, 21, 20, 21, 22]
    assert found.observations[copies, 0].tolist() == [100, 101, 100, 101, 102]
    assert found.next_observations[copies, 0].tolist() == [101, 102, 101, 102, 103]
    assert not found.synthetic[copies].any()
    assert np.delete(found.rewards, copies).tolist() == np.delete(chains.rewards, [11, 12]).tolist()


def test_a_chain_that_is_led_in_is_repeated_though_the_best_recording_earns_more():
    dataset, chains = recordings(20, firsts=[0, 0], rewards=[1000, 2000]), episodes([5, 5])
    grown = [replace(chains, source_row=np.repeat([20, 0], 5))]
    method = ActorChains(SimpleNamespace(scales=SimpleNamespace(charted=False)), None, Calibration(0.99, 20))
    plan = Plan(None, 1, (), 0, False, lead_in=range(20, 29))
    assert method.finish(Experience(dataset, 0.99, torch.device("cpu")), plan, grown, None)[1].tolist() == [1, 0]
