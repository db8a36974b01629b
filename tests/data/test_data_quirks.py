"""Files that differ from a clean one only in how they store the same rows."""

import h5py
import numpy as np
import pytest
from data_samples import assert_same_rows, ball, clean, save, without

from bgtool.data.read import fingerprint, read_dataset

FLAGS, FLOATS, VECTORS = (
    ("terminals", "timeouts"),
    ("observations", "actions", "rewards"),
    ("rewards", "terminals", "timeouts"),
)


def changed(keys, change):
    return lambda arrays: arrays | {key: change(arrays[key]) for key in keys}


def renamed(**names):
    return lambda arrays: {names.get(key, key): values for key, values in arrays.items()}


def ends_as(key, *dropped):
    return lambda arrays: without(arrays, *dropped) | {key: arrays["terminals"] | arrays["timeouts"]}


VARIANTS = {
    **{
        f"flags {kind}": changed(FLAGS, lambda x, kind=kind: x.astype(kind))
        for kind in ("f2", "f4", ">f8", "u1", ">i8")
    },
    **{f"floats {kind}": changed(FLOATS, lambda x, kind=kind: x.astype(kind)) for kind in ("f8", ">f4", ">f8")},
    "integer rewards": changed(["rewards"], lambda x: x.astype("i2")),
    "columns": changed(VECTORS, lambda x: x[:, None]),
    "rows": changed(VECTORS, lambda x: x[None]),
    "one vectorised env": changed(FLOATS + FLAGS, lambda x: x[:, None]),
    "trailing axis": changed(FLOATS + FLAGS, lambda x: x[..., None]),
    "column order": changed(FLOATS, np.asfortranarray),
    "gymnasium keys": renamed(terminals="terminations", timeouts="truncations"),
    "short keys": renamed(
        observations="obs", actions="action", rewards="reward", terminals="terminated", timeouts="truncated"
    ),
    "capitals": renamed(observations="States", actions="ACTIONS", timeouts="Time-outs"),
    "dones for terminals": renamed(terminals="dones"),
    "dones beside terminals": ends_as("dones", "timeouts"),
    "dones beside timeouts": ends_as("done", "terminals"),
    "d3rlpy 1": ends_as("episode_terminals", "timeouts"),
    "episode starts": lambda a: without(a, "timeouts") | {"episode_starts": np.roll(a["terminals"] | a["timeouts"], 1)},
    "both flags": ends_as("timeouts"),
    "unflagged last row": changed(["timeouts"], lambda x: np.append(x[:-1], False)),
    "extra keys": lambda a: a | {"infos/qpos": a["actions"], "infos/odd": np.ones(3), "junk/nan": np.full(7, np.nan)},
}


@pytest.mark.parametrize("suffix", ["hdf5", "npz"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_storage_does_not_change_the_dataset(read, tmp_path, variant, suffix):
    path, arrays = tmp_path / f"variant.{suffix}", VARIANTS[variant](clean())
    save(path, arrays) if suffix == "hdf5" else np.savez_compressed(path, **arrays)
    dataset, expected = read_dataset(path), read(clean())
    assert_same_rows(dataset, expected)
    assert fingerprint(dataset) == fingerprint(expected)


@pytest.mark.parametrize(
    "options", [{"compression": "gzip", "shuffle": True}, {"compression": "lzf"}, {"fletcher32": True}]
)
def test_compression_does_not_change_the_dataset(read, options):
    assert_same_rows(read(clean(), **options), read(clean()))


def test_a_clean_file_is_read_as_it_is(read):
    arrays = clean()
    dataset = read(arrays)
    for key, values in arrays.items():
        np.testing.assert_array_equal(getattr(dataset, key), values, strict=True)
    assert dataset.resets.tolist() == [0, 100, 300]
    assert np.flatnonzero(~dataset.continues).tolist() == [99, 299, 399]
    assert dataset.modelled.all() and not dataset.problems


def test_content_decides_the_format_and_internal_links_are_followed(read, tmp_path):
    path = save(tmp_path / "no-suffix", renamed(rewards="raw/r")(clean()))
    with h5py.File(path, "a") as file:
        file["rewards"], file["dangling"], file["raw/loop"] = (
            h5py.SoftLink("/raw/r"),
            h5py.SoftLink("/gone"),
            file["raw"],
        )
        file["nothing"] = h5py.Empty("f4")
    assert_same_rows(read_dataset(str(path)), read(clean()))


def test_single_columns_may_be_flat(read):
    narrow = changed(["observations", "actions"], lambda x: x[:, :1])(clean())
    assert_same_rows(read(changed(["observations", "actions"], np.ravel)(narrow)), read(narrow))


def test_the_notes_say_which_keys_ended_episodes(read):
    assert "'terminals' and 'episode_terminals'" in read(VARIANTS["d3rlpy 1"](clean())).notes[0]
    assert "No key marks episode ends" in read(without(ball(400), *FLAGS)).problems[0]


def test_one_row_episodes_and_an_unflagged_tail_are_kept(read):
    dataset = read(ball(200, resets=[1, 2, 100, 199], terminals=[0, 1], timeouts=[99, 198]))
    assert dataset.episode_lengths.tolist() == [1, 1, 98, 99, 1]
    assert dataset.modelled.all() and dataset.timeouts[-1]


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_tiny_files(read, rows):
    dataset = read(without(ball(rows), "next_observations"))
    assert dataset.continues.tolist() == [True] * (rows - 1) + [False]


def test_wide_actions_constant_columns_and_huge_values_pass_unchanged(read):
    arrays = clean()
    arrays["observations"] = np.c_[arrays["observations"] * np.float32([1e30, 1e-20, 1e30, 1e-20]), np.full(400, 7)]
    arrays["actions"] *= 40
    dataset = read(arrays)
    np.testing.assert_array_equal(dataset.actions, arrays["actions"])
    np.testing.assert_array_equal(dataset.observations, arrays["observations"])
    np.testing.assert_array_equal(dataset.continues, read(clean()).continues)


def test_metadata_names_the_env(read):
    dataset = read(clean() | {"metadata/env_name": "Hopper-v4", "metadata/iteration": 0})
    assert dataset.env_id == "Hopper-v4"
    assert dataset.metadata == {"metadata/env_name": "Hopper-v4", "metadata/iteration": 0}


@pytest.mark.parametrize("key", [*FLOATS, *FLAGS, "next_observations"])
def test_the_fingerprint_sees_one_changed_value(read, key):
    arrays = ball(100, resets=[50], terminals=[20], timeouts=[49])
    before = fingerprint(read(arrays))
    arrays[key][20 if key == "next_observations" else 30] = True
    arrays["rewards"][30] += 5 * (key == "rewards")
    assert fingerprint(read(arrays)) != before
