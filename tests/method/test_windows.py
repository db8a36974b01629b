from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bgtool.config import resolve
from bgtool.data import windows
from bgtool.data.dataset import Dataset
from bgtool.training.backup import backup
from bgtool.training.dt_job import DtData, new_policy
from bgtool.training.experience import Experience

CPU = torch.device("cpu")
ENDINGS = ["terminal", "timeout with reset", "timeout running on", "unflagged reset"]
structures = st.lists(st.tuples(st.integers(1, 14), st.sampled_from(ENDINGS)), min_size=1, max_size=8)
quick = settings(max_examples=40, derandomize=True, deadline=None)


def dataset_of(pieces):
    """Each state holds its row and the number of its unbroken run."""
    endings = [None if step < length - 1 else ending for length, ending in pieces for step in range(length)]
    endings[-1] = "terminal" if endings[-1] == "terminal" else "timeout with reset"
    terminals = np.array([ending == "terminal" for ending in endings])
    timeouts = np.array([str(ending).startswith("timeout") for ending in endings])
    continues = np.array([ending in (None, "timeout running on") for ending in endings])
    rows = np.arange(len(endings))
    states = np.stack([rows, np.cumsum(~np.roll(continues, 1))], 1).astype("f4")
    rewards = np.cos(rows).astype("f4")
    return Dataset(states, states[:, :1].copy(), rewards, terminals, timeouts, continues, rows >= 0, rows[:1], Path())


@quick
@given(structures)
def test_no_window_crosses_a_reset(pieces):
    dataset = dataset_of(pieces)
    experience = Experience(dataset, 0.9, CPU)
    runs = experience.window(torch.arange(len(dataset)), -9, 10).states[..., 1]
    assert (runs == experience.steps.states[:, 1:]).all()
    rows = experience.rows(ahead=3, behind=2).long()
    assert torch.equal(experience.window(rows, -2, 3).states[..., 0].long(), rows[:, None] + torch.arange(-2, 4))


@quick
@given(structures, st.integers(1, 6))
def test_a_backup_stops_at_resets_and_terminals_but_crosses_other_timeouts(pieces, steps):
    dataset = dataset_of(pieces)
    found = backup(Experience(dataset, 0.9, CPU), torch.arange(len(dataset)), steps, 0.9)
    for first in range(len(dataset)):
        row, earned, discount = first, 0.0, 1.0
        for _ in range(steps):
            if dataset.terminals[row]:
                earned, discount = earned + discount * dataset.rewards[row], 0.0
            if not dataset.continues[row]:
                break
            earned, discount, row = earned + discount * dataset.rewards[row], discount * 0.9, row + 1
        assert (found.earned[first], found.discount[first]) == pytest.approx((earned, discount), abs=1e-5)
        assert found.later_states[first, 0] == row


@quick
@given(structures, st.sampled_from([1.0, 0.8]))
def test_returns_to_go_stop_at_each_flag(pieces, gamma):
    dataset = dataset_of(pieces)
    expected = np.zeros(len(dataset) + 1)
    for row in reversed(range(len(dataset))):
        expected[row] = dataset.rewards[row] + gamma * expected[row + 1] * (row + 1 not in dataset.episode_ends)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "ROWS_AT_ONCE", 7)
        np.testing.assert_allclose(
            windows.returns_to_go(dataset.rewards, dataset.episode_ends, gamma), expected[:-1], atol=1e-5
        )


@quick
@given(structures)
def test_the_dt_takes_timesteps_and_returns_from_flags_and_rewards(pieces):
    dataset = dataset_of(pieces)
    data = DtData(dataset, CPU)
    policy = new_policy(data, resolve({"preset": "smoke"}).dt, 0.5, 5, seed=0)
    context, mask = data.batch(policy, 16)
    rows = (context.states * policy.state_std + policy.state_mean)[..., 0].round().long()
    for window, real, returns, timesteps in zip(rows, mask, context.returns, context.timesteps, strict=True):
        episode = np.searchsorted(dataset.episode_ends, int(window[0]), "right")
        end = dataset.episode_ends[episode]
        assert window[real].tolist() == list(range(window[0], min(window[0] + 20, end)))
        assert torch.equal(timesteps[real], window[real] - (end - dataset.episode_lengths[episode]))
        assert returns[0] == pytest.approx(0.5 * dataset.rewards[window[0] : end].sum(), abs=1e-5)
