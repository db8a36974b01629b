"""Files that other people's programs wrote."""

import numpy as np
import pytest
from data_samples import load, without

from bgtool.data.read import read_dataset
from bgtool.data.summary import summarise
from bgtool.errors import BgtoolError

DOOR, PENDULUM = "door-v0_demos_clipped.hdf5", "pendulum_v1.1.0.h5"


def test_door_has_fifty_pieces_in_twenty_five_runs(sample_data):
    door = read_dataset(sample_data / "real" / DOOR)
    summary = summarise(door)
    assert (summary["rows"], summary["observation_size"], summary["action_size"]) == (6729, 39, 28)
    assert (summary["episodes"], summary["unbroken_runs"]) == (50, 25)
    np.testing.assert_array_equal(door.continues, ~door.terminals)


def test_minaris_door_holds_the_same_demos(sample_data):
    door, ours = read_dataset(sample_data / "real" / DOOR), read_dataset(sample_data / "real/minari/D4RL/door/human-v2")
    assert (len(ours.episode_ends), ours.env_id, ours.episode_limit) == (25, "AdroitHandDoor-v1", 200)
    np.testing.assert_array_equal(ours.actions, door.actions)
    np.testing.assert_allclose(ours.observations, door.observations, rtol=0, atol=2e-5)
    np.testing.assert_array_equal(ours.continues, door.continues)


def test_d3rlpys_pendulum(sample_data):
    pendulum = read_dataset(sample_data / "real" / PENDULUM)
    assert pendulum.episode_lengths.tolist() == [199] * 500
    assert pendulum.resets.tolist() == list(range(0, 99_500, 199))
    assert np.abs(pendulum.actions).max() > 1.99


@pytest.mark.parametrize("name", [DOOR, PENDULUM])
def test_resets_are_found_with_the_flags_removed(sample_data, read, name):
    flagged = read_dataset(sample_data / "real" / name)
    bare = read({key: getattr(flagged, key) for key in ("observations", "actions", "rewards")})
    np.testing.assert_array_equal(bare.resets, flagged.resets)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("flow-ring-v0-idm-noise-test.hdf5", "'actions'.* 26 NaN.*row 261"),
        ("antmaze_medium_test.hdf5", "is empty"),
        ("truncated_cheetah_run.hdf5", "truncated.*1,572,864 bytes.*49,504,096"),
    ],
)
def test_broken_files(sample_data, name, message):
    with pytest.raises(BgtoolError, match=message):
        read_dataset(sample_data / "real" / name)


@pytest.mark.parametrize("name", ["antmaze-umaze", "hopper-medium", "walker2d-medium-expert", "pusht-human"])
def test_benchmark_rows_are_taken_as_they_stand_but_for_foreign_successors(sample_data, name):
    stored = load(sample_data / "field" / f"{name}.hdf5")
    dataset = read_dataset(stored)
    for key, values in stored.items():
        foreign = stored["terminals"][:, None] & (key == "next_observations" and "maze" not in name)
        expected = np.where(foreign, stored["observations"], values) if foreign.any() else values
        np.testing.assert_array_equal(getattr(dataset, key), expected, err_msg=key)
    assert not any("row late" in note for note in dataset.notes)
    bare = read_dataset(without(stored, "next_observations", "timeouts"))
    assert set(bare.episode_ends) <= set(dataset.episode_ends)
    assert len(bare.episode_ends) >= 0.9 * len(dataset.episode_ends)


@pytest.mark.parametrize("name", ["halfcheetah-medium", "walker2d-medium-replay", "pusht-human"])
def test_benchmark_rows_with_late_actions(sample_data, name):
    stored = without(load(sample_data / "field" / f"{name}.hdf5"), "next_observations")
    ends = stored["terminals"] | stored["timeouts"]
    dataset = read_dataset(stored | {"actions": np.roll(stored["actions"] * ~ends[:, None], 1, 0)})
    np.testing.assert_array_equal(dataset.actions, stored["actions"][~ends])
    np.testing.assert_array_equal(dataset.observations, stored["observations"][~ends])
