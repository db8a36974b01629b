import pickle
import pickletools
import shutil
from pathlib import Path
from types import SimpleNamespace

import minari
import numpy as np
import pytest
from data_samples import assert_same_rows, ball, clean, episodes, load

from bgtool.data.export import export_dataset
from bgtool.data.read import original_rows, read_dataset
from bgtool.data.summary import print_summary, summarise
from bgtool.data.write import D4RL_KEYS, write_expanded
from bgtool.errors import BgtoolError

STOCK_NAME = "maze2d-umaze-sparse-v1.hdf5"
LENGTHS = [100, 100, 100, 100, 7, 1]


@pytest.fixture
def expanded(read, tmp_path):
    plain = read(clean() | {"infos/qpos": np.ones((400, 2))})
    write_expanded(tmp_path / "expanded.hdf5", plain, [episodes([7, 1])], 8, {"target_return": 40.0})
    return read_dataset(tmp_path / "expanded.hdf5")


def test_d4rl_dir_adds_the_stock_name_to_a_folder(expanded, tmp_path):
    path = export_dataset(expanded, "d4rl-dir", tmp_path, STOCK_NAME)
    assert path == tmp_path / STOCK_NAME
    np.testing.assert_equal(load(path), load(expanded.path))
    assert read_dataset(path).provenance == expanded.provenance
    with pytest.raises(BgtoolError, match="--env"):
        export_dataset(expanded, "d4rl-dir", tmp_path, None)


def test_d4rl_dir_gives_a_plain_file_all_six_keys(read, tmp_path):
    plain = read(clean())
    path = export_dataset(plain, "d4rl-dir", tmp_path / "new" / "folder", STOCK_NAME)
    assert set(load(path)) == set(D4RL_KEYS)
    np.testing.assert_array_equal(read_dataset(path).continues, plain.continues)


def test_dt_pickle_is_a_list_of_episodes_that_any_numpy_loads(expanded, tmp_path):
    content = export_dataset(expanded, "dt-pickle", tmp_path / "hopper-medium-v2.pkl", None).read_bytes()
    paths = pickle.loads(content)
    assert [len(path["rewards"]) for path in paths] == LENGTHS
    for key in D4RL_KEYS:
        np.testing.assert_array_equal(
            np.concatenate([path[key] for path in paths]), load(expanded.path)[key], strict=True
        )
    assert paths[0]["rewards"].flags.writeable  # kzl's delayed mode rewrites them in place.
    assert not any("numpy." in str(argument) for _, argument, _ in pickletools.genops(content))


def test_minari_loads_the_export_by_id(expanded, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    for _ in range(2):  # An earlier export may be replaced.
        folder = export_dataset(expanded, "minari", tmp_path / "datasets" / "maze-v0", None)
    loaded = minari.load_dataset("maze-v0")
    assert (loaded.spec.dataset_id, loaded.total_steps, loaded.total_episodes) == ("maze-v0", 408, 6)
    assert list(minari.list_local_datasets()) == ["maze-v0"]
    assert loaded.storage.metadata["bgtool"]["target_return"] == 40.0
    for episode, end, length in zip(loaded, expanded.episode_ends, LENGTHS, strict=True):
        rows = slice(end - length, end)
        np.testing.assert_array_equal(episode.observations[:-1], expanded.observations[rows])
        np.testing.assert_array_equal(episode.observations[1:], expanded.next_observations[rows])
        np.testing.assert_array_equal(episode.actions, expanded.actions[rows])
        np.testing.assert_array_equal(episode.rewards, expanded.rewards[rows])
        np.testing.assert_array_equal(episode.terminations, expanded.terminals[rows])
        np.testing.assert_array_equal(episode.truncations, expanded.timeouts[rows])
        np.testing.assert_array_equal(episode.infos["synthetic"][:-1], expanded.synthetic[rows])
        assert all(loaded.action_space.contains(action) for action in episode.actions)
    assert_same_rows(original_rows(read_dataset(folder)), original_rows(expanded))


def test_any_folder_name_gives_a_valid_minari_id(expanded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = export_dataset(expanded, "minari", Path("delta 0.5"), None)
    assert minari.MinariDataset(folder / "data").spec.dataset_id == "delta_0_5-v0"


def test_a_minari_export_checks_for_room_first(expanded, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(BgtoolError, match="needs up to"):
        export_dataset(expanded, "minari", tmp_path / "maze-v0", None)
    assert not (tmp_path / "maze-v0").exists()


@pytest.mark.parametrize("to", ["minari", "dt-pickle"])
def test_an_export_replaces_neither_its_input_nor_a_folder_of_other_files(expanded, tmp_path, to):
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers" / "draft.tex").touch()
    for out, message in (expanded.path, "overwrite the input"), (tmp_path / "papers", "other files"):
        with pytest.raises(BgtoolError, match=message):
            export_dataset(expanded, to, out, None)
    assert (tmp_path / "papers" / "draft.tex").exists()


@pytest.mark.parametrize("suffix", ["npz", "hdf5"])
def test_transitions_are_true_and_come_once(tmp_path, suffix):
    truth = ball(400, resets=[100, 300], terminals=[99], timeouts=[199, 299, 399])
    added = episodes([7, 4])
    write_expanded(tmp_path / "more.hdf5", read_dataset(clean()), [added] * 3, 33, {})
    path = export_dataset(read_dataset(tmp_path / "more.hdf5"), "transitions", tmp_path / f"steps.{suffix}", None)
    written = dict(np.load(path)) if suffix == "npz" else load(path)
    assert set(written) == set(D4RL_KEYS) - {"timeouts"}
    # Rows 299 and 399 have no successor. The terminal needs none, and the added timeout's reward is an estimate.
    truth["next_observations"][99] = truth["observations"][99]
    for key, values in written.items():
        expected = np.concatenate([np.delete(truth[key], [299, 399], 0), np.delete(getattr(added, key), 6, 0)])
        np.testing.assert_array_equal(values, expected, strict=True)


@pytest.mark.parametrize("suffix", ["hdf5", "npz"])
def test_an_expansion_with_no_added_rows_is_read_and_exported(tmp_path, suffix):
    plain = read_dataset(clean() | {"costs": np.ones(400), "infos/name": np.full(400, "né"), "metadata/by": "SAC"})
    write_expanded(tmp_path / f"same.{suffix}", plain, [], 0, {"target_return": 4.0})
    same = read_dataset(tmp_path / f"same.{suffix}")
    assert (summarise(same)["added_rows"], same.info_keys, same.metadata) == (
        0,
        plain.info_keys,
        {"metadata/by": "SAC"},
    )
    assert suffix == "hdf5" or np.load(same.path)["infos/name"].tolist() == ["né"] * 400
    print_summary(summarise(same))
    assert_same_rows(original_rows(same), plain)
    for to in "d4rl-dir", "minari":
        assert_same_rows(original_rows(read_dataset(export_dataset(same, to, tmp_path / to, STOCK_NAME))), plain)
    assert len(pickle.loads(export_dataset(same, "dt-pickle", tmp_path / "a.pkl", None).read_bytes())) == 4
    assert len(np.load(export_dataset(same, "transitions", tmp_path / "a.npz", None))["rewards"]) == 398
