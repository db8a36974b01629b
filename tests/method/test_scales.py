import numpy as np
import pytest
import torch
from data_samples import save

from bgtool.data.read import read_dataset
from bgtool.training.experience import Experience
from bgtool.training.statistics import column_range, measure_scales


def scales_of(*columns):
    rows = len(columns[0])
    arrays = {"actions": np.zeros((rows, 1)), "rewards": np.zeros(rows), "terminals": np.zeros(rows, bool)}
    dataset = read_dataset(save("data.hdf5", arrays | {"observations": np.stack(columns, 1)}))
    return measure_scales(Experience(dataset, 0.99, torch.device("cpu")), 10, 0.99)


def test_only_the_slowest_columns_are_slow_even_if_they_dither(folder):
    time = np.arange(5000)
    position = np.sin(time / 300) + 0.02 * np.sin(time)
    assert scales_of(position + 0.1 * np.sin(time), position, np.sin(time / 3)).slow_columns.tolist() == [1]


def test_a_tilt_that_wobbles_is_not_slow_however_wide_its_range(folder):
    time = np.arange(5000)
    tilt = (time > 2500) + 0.02 * np.random.default_rng(0).normal(size=len(time))
    assert scales_of(tilt, np.sin(time / 200)).slow_columns.tolist() == [1]
    # Nor does it take the place of a position that gets farther in a branch.
    assert scales_of(tilt, np.sin(time / 200), np.sin(time / 110)).slow_columns.tolist() == [1, 2]
    assert scales_of(tilt, np.sin(time / 100)).slow_columns.tolist() == [1]


def test_generated_states_keep_cosines_and_quaternions_at_unit_length(folder):
    walk = np.random.default_rng(0).normal(size=(5000, 6)).cumsum(0)
    quaternion = walk[:, 2:] / np.linalg.norm(walk[:, 2:], axis=1, keepdims=True)
    scales = scales_of(np.cos(walk[:, 0]), walk[:, 1], np.sin(walk[:, 0]), *quaternion.T)
    settled = scales.settle(torch.tensor([0.9, 1.5, 1.2, 0.1, 0.1, 0.1, 0.1]))
    assert settled.tolist() == pytest.approx([0.6, 1.5, 0.8, 0.5, 0.5, 0.5, 0.5])


def test_a_column_is_clipped_at_each_bound_that_rows_pile_up_on(folder):
    speed = np.convolve(np.random.default_rng(0).normal(size=5000), np.ones(9) / 3, "same")
    assert scales_of(speed, speed.clip(-2, 2), speed.clip(-2)).clipped.T.tolist() == [
        [False, False],
        [True, True],
        [True, False],
    ]


@pytest.mark.parametrize("count", [1, 63, 64, 1000])
def test_folding_rows_changes_no_columns_range(count):
    rows = torch.randn(count, 3, generator=torch.Generator().manual_seed(count))
    assert torch.equal(torch.stack(column_range(rows)), torch.stack([rows.amin(0), rows.amax(0)]))
