import json
import sys

import h5py
import minari
import numpy as np
import pytest
from data_samples import assert_same_rows, ball, episodes
from gymnasium import spaces
from minari_samples import collect_pointmaze, write_minari

from bgtool.data.read import fingerprint, original_rows, read_dataset
from bgtool.data.write import write_expanded
from bgtool.errors import BgtoolError

STATES, ACTIONS = spaces.Box(-np.inf, np.inf, (4,)), spaces.Box(-1, 1, (2,))
ARRAYS = ball(150, resets=[50, 100], terminals=[49], timeouts=[99, 149])


def ball_episodes(final_observation=True):
    return [
        {
            "observations": np.r_[ARRAYS["observations"][rows], ARRAYS["next_observations"][rows][-1:]][
                : 50 + final_observation
            ],
            "actions": ARRAYS["actions"][rows],
            "rewards": ARRAYS["rewards"][rows],
            "terminations": ARRAYS["terminals"][rows],
            "truncations": np.zeros(50, bool),
        }
        for rows in (slice(0, 50), slice(50, 100), slice(100, 150))
    ]


@pytest.fixture
def folder(tmp_path):
    return write_minari(tmp_path / "mine" / "ball-v0", ball_episodes(), STATES, ACTIONS)


def edit_metadata(folder, **changes):
    path = folder / "data" / "metadata.json"
    metadata = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in metadata.items() if value is not None}))


def test_every_way_to_name_a_dataset_gives_the_flat_files_rows(read, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    for source in "mine/ball-v0", folder, folder / "data", folder / "data" / "main_data.hdf5":
        dataset = read_dataset(source)
        assert_same_rows(dataset, read(ARRAYS))
        assert dataset.is_minari and dataset.path == folder and dataset.observation_keys == ()
    with pytest.raises(BgtoolError, match="bgtool download mine/other-v0"):
        read_dataset("mine/other-v0")


def test_episodes_without_a_final_observation(read, tmp_path):
    dataset = read_dataset(write_minari(tmp_path / "short-v0", ball_episodes(False), STATES, ACTIONS))
    assert dataset.next_observations is None
    assert_same_rows(dataset, read({key: values for key, values in ARRAYS.items() if key != "next_observations"}))


@pytest.mark.parametrize("data_format", ["arrow", "parquet"])
def test_other_storage_formats(read, tmp_path, data_format):
    pytest.importorskip("pyarrow")
    folder = write_minari(tmp_path / "ball-v0", ball_episodes(), STATES, ACTIONS, data_format=data_format)
    assert_same_rows(read_dataset(folder), read(ARRAYS))


def test_pointmaze_keeps_its_key_order_and_its_goals(tmp_path):
    folder = collect_pointmaze(tmp_path / "pointmaze-v0", episodes=6)
    dataset, keys = read_dataset(folder), ("achieved_goal", "desired_goal", "observation")
    assert (dataset.observation_keys, dataset.env_id, dataset.episode_limit) == (keys, "PointMaze_Open-v3", 60)
    first = minari.MinariDataset(folder / "data")[0]
    flat = np.hstack([first.observations[key] for key in keys]).astype(np.float32)
    np.testing.assert_array_equal(dataset.observations[: len(first)], flat[:-1])
    np.testing.assert_array_equal(dataset.next_observations[: len(first)], flat[1:])
    assert dataset.resets.tolist() == [0, *dataset.episode_ends[:-1]] and len(dataset.resets) == 6
    assert not np.diff(dataset.observations[:, 2:4], axis=0)[dataset.continues[:-1]].any()

    write_expanded(tmp_path / "more.hdf5", dataset, [episodes([9], 8)], 9, {})
    expanded = read_dataset(tmp_path / "more.hdf5")
    assert (expanded.observation_keys, expanded.env_id, expanded.info_keys) == (
        keys,
        dataset.env_id,
        ("infos/success",),
    )
    source = expanded.provenance["minari"]
    assert (source["folder"], source["id"], source["ref_max_score"]) == (str(folder.resolve()), "pointmaze-v0", 1.0)
    assert fingerprint(original_rows(expanded)) == fingerprint(dataset) and original_rows(expanded).is_minari


@pytest.mark.parametrize(("evaluated", "limit"), [(300, 300), (300.0, 300), (None, None)])
def test_the_limit_is_the_evaluation_envs(folder, evaluated, limit):
    collecting, evaluating = (json.dumps({"id": "Maze-v3", "max_episode_steps": steps}) for steps in (1e6, evaluated))
    edit_metadata(folder, env_spec=collecting, eval_env_spec=evaluated and evaluating)
    assert read_dataset(folder).episode_limit == limit


def test_infos_that_differ_between_episodes_are_kept_or_named(tmp_path):
    infos = [{"cost": np.ones(51, kind), "contacts": np.ones((51, width))} for width, kind in enumerate("ifd", 1)]
    parts = [episode | {"infos": info} for episode, info in zip(ball_episodes(), infos, strict=True)]
    dataset = read_dataset(write_minari(tmp_path / "mixed-v0", parts, STATES, ACTIONS))
    assert dataset.info_keys == ("infos/cost",) and "infos/contacts" in dataset.problems[0]


def test_nested_keys_are_sorted_whatever_their_stored_order(tmp_path):
    half, single = spaces.Box(-9, 9, (2,)), spaces.Box(-9, 9, (1,))
    space = spaces.Dict([("speed", half), ("place", spaces.Tuple([single, single]))])
    nested = [
        episode | {"observations": {"speed": states[:, 2:], "place": (states[:, :1], states[:, 1:2])}}
        for episode in ball_episodes()
        for states in [episode["observations"]]
    ]
    dataset = read_dataset(write_minari(tmp_path / "nested-v0", nested, space, ACTIONS))
    assert dataset.observation_keys == ("place/0", "place/1", "speed")
    np.testing.assert_array_equal(dataset.observations, ARRAYS["observations"])


def test_reading_imports_nothing_that_the_metadata_names(folder, tmp_path, monkeypatch):
    (tmp_path / "named_by_dataset.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    wrapper = {"name": "W", "entry_point": "named_by_dataset:W", "kwargs": {}}
    spec = {"id": "named_by_dataset:Env-v0", "entry_point": "named_by_dataset:Env", "additional_wrappers": [wrapper]}
    edit_metadata(folder, env_spec=json.dumps(spec))
    assert read_dataset(folder).env_id == "named_by_dataset:Env-v0"
    edit_metadata(folder, action_space=None)
    with pytest.raises(BgtoolError, match="would run code"):
        read_dataset(folder)
    assert "named_by_dataset" not in sys.modules


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action_space": json.dumps({"type": "Discrete", "n": 3, "start": 0})}, "not discrete"),
        (
            {"observation_space": minari.serialization.serialize_space(spaces.Box(0, 255, (32, 32, 3), np.uint8))},
            "images",
        ),
        ({"total_steps": 10**14}, "half of this machine's memory"),
        ({"total_episodes": 0}, "is empty"),
        ({"total_episodes": 4}, "not a whole Minari dataset"),
        ({"data_format": None}, "not a whole Minari dataset"),
    ],
)
def test_bad_metadata(folder, changes, message):
    edit_metadata(folder, **changes)
    with pytest.raises(BgtoolError, match=message):
        read_dataset(folder)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (h5py.ExternalLink("other.hdf5", "actions"), "links to another file"),
        (np.zeros((49, 2)), "Episode 1 .* 49 'actions' for 50"),
        (np.full((50, 2), np.nan), "'actions'.*NaN.*row 50"),
    ],
)
def test_bad_episodes(folder, actions, message):
    with h5py.File(folder / "data" / "main_data.hdf5", "a") as file:
        del file["episode_1/actions"]
        file["episode_1/actions"] = actions
    with pytest.raises(BgtoolError, match=message):
        read_dataset(folder)
