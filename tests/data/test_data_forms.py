"""Sources that keep episodes or an observation's parts apart, and arrays in memory."""

import numpy as np
import pytest
from data_samples import assert_same_rows, episodes, flat_trips, late_trips, load, save, trips, without

from bgtool.data.read import read_dataset
from bgtool.data.write import write_expanded
from bgtool.errors import BgtoolError

TRIPS = flat_trips()
STATES, ACTIONS, REWARDS = trips()


def demos(**changes):
    """robomimic's layout. Its `states` are the simulator's, and its dones are set on each last row."""
    per_demo = {"actions": ACTIONS, "rewards": REWARDS, "states": STATES[:, :-1, :1] + 9}
    per_demo["dones"] = np.tile(np.arange(40) == 39, (30, 1)).astype(int)
    for group, states in ("obs", STATES[:, :-1]), ("next_obs", STATES[:, 1:]):
        per_demo |= {f"{group}/place": states[..., :2], f"{group}/speed": states[..., 2:]}
        per_demo[f"{group}/camera_image"] = np.zeros((30, 40, 4, 4, 3), np.uint8)
    arrays = {f"data/demo_{number}/{key}": values[number] for key, values in per_demo.items() for number in range(30)}
    return arrays | {"mask/train": np.array([b"demo_0"])} | changes


def save_folder(folder, parts):
    for number, part in enumerate(parts):
        np.savez_compressed(folder / f"episode_{number}_40.npz", **part)
    return folder


def test_robomimic(tmp_path):
    dataset = read_dataset(save(tmp_path / "demos.hdf5", demos()))
    assert_same_rows(dataset, read_dataset(TRIPS))
    assert (dataset.observation_keys, dataset.info_keys) == (("place", "speed"), ("states",))
    assert any("Images" in note and "obs/camera_image" in note for note in dataset.notes) and not dataset.problems
    write_expanded(tmp_path / "out.hdf5", dataset, [episodes([5])], 5, {})
    np.testing.assert_array_equal(load(tmp_path / "out.hdf5")["states"][:-5], TRIPS["observations"][:, :1] + 9)
    assert read_dataset(tmp_path / "out.hdf5").observation_keys == ("place", "speed")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data/demo_3/rewards": np.ones(39)}, "data/demo_3 .* unequal lengths: 'rewards'"),
        ({"data/demo_3/obs/speed": np.ones((39, 2))}, "parts of 'observations'.* unequal lengths"),
        ({"data/demo_3/actions": np.ones((40, 3))}, "data/demo_3 .* other keys or widths"),
        ({"data/demo_3/actions": np.full((40, 2), np.nan)}, "'actions'.* NaN.*row 120"),
    ],
)
def test_bad_demos(tmp_path, change, message):
    with pytest.raises(BgtoolError, match=message):
        read_dataset(save(tmp_path / "demos.hdf5", demos(**change)))


def test_a_folder_of_late_episodes(tmp_path):
    assert_same_rows(read_dataset(save_folder(tmp_path, late_trips())), read_dataset(TRIPS))


def test_dreamers_episodes_hold_an_observations_parts_side_by_side(tmp_path):
    parts = [
        without(part, "observation")
        | {"place": part["observation"][:, :2], "speed": part["observation"][:, 2:], "logprob": np.ones(41)}
        | {"is_first": np.arange(41) == 0, "is_terminal": np.zeros(41, bool), "image": np.zeros((41, 8, 8, 3), "u1")}
        for part in late_trips()
    ]
    assert_same_rows(read_dataset(save_folder(tmp_path, parts)), read_dataset(TRIPS))


def test_episodes_with_a_final_observation_in_a_folder_or_a_list(tmp_path):
    parts = [
        {"observations": states, "actions": actions, "rewards": rewards, "qpos": states[:, :2]}
        for states, actions, rewards in zip(STATES, ACTIONS, REWARDS, strict=True)
    ]
    for source in parts, save_folder(tmp_path, parts):
        assert_same_rows(read_dataset(source), read_dataset(TRIPS))
        assert read_dataset(source).info_keys == ("qpos",)
    (tmp_path / "episode_7_40.npz").write_bytes(b"PK")
    with pytest.raises(BgtoolError, match=r"episode_7_40\.npz is corrupt"):
        read_dataset(tmp_path)


def test_ogbenchs_own_file_points_to_relabel(tmp_path):
    np.savez(tmp_path / "maze.npz", **without(TRIPS, "rewards", "timeouts") | {"terminals": TRIPS["timeouts"]})
    with pytest.raises(BgtoolError, match=r"no 'rewards' array.*bgtool relabel"):
        read_dataset(tmp_path / "maze.npz")
    np.testing.assert_array_equal(read_dataset(tmp_path / "maze.npz", needs_rewards=False).timeouts, TRIPS["timeouts"])


def test_arrays_in_memory_are_read_as_their_file_is_and_left_alone(read):
    arrays = TRIPS | {"next_observations": np.roll(TRIPS["observations"], -1, 0)}
    before = {key: values.copy() for key, values in arrays.items()}
    parts = {"a": arrays["observations"][:, :1].tolist(), "b": {"c": arrays["observations"][:, 1:]}}
    for source in arrays, arrays | {"observations": parts, "unused": None}:
        assert_same_rows(read_dataset(source), read(arrays))
    np.testing.assert_equal(arrays, before)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (TRIPS | {"actions": [[1.0], [1.0, 2.0]]}, "'actions' can't be made a numpy array"),
        ([TRIPS["observations"]], "one dict of arrays for each episode"),
        (TRIPS["observations"], "a path or a dict of arrays, not ndarray"),
    ],
)
def test_bad_sources_in_memory(source, message):
    with pytest.raises(BgtoolError, match=message):
        read_dataset(source)
