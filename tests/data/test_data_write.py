"""The output contract."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from data_samples import assert_same_rows, ball, clean, episodes, load, save, without
from hypothesis import given, settings
from hypothesis import strategies as st

from bgtool.data import write
from bgtool.data.read import fingerprint, original_rows, read_dataset
from bgtool.data.write import write_dataset, write_expanded
from bgtool.errors import BgtoolError

TYPES = {
    **dict.fromkeys(("observations", "next_observations", "actions"), (np.float32, 2)),
    **dict.fromkeys(("rewards", "infos/filter_error"), (np.float32, 1)),
    **dict.fromkeys(("terminals", "timeouts", "infos/synthetic"), (np.bool_, 1)),
    "infos/source_row": (np.int64, 1),
}
PIECES = st.lists(
    st.tuples(st.integers(1, 40), st.sampled_from(["terminal", "timeout", "both", "no flag"]), st.booleans()),
    max_size=8,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(PIECES, st.lists(st.integers(1, 30), max_size=4), st.integers(1, 3), st.booleans(), st.integers(0, 99))
def test_any_episode_structure_keeps_the_contract(pieces, added_lengths, repeats, recorded, seed):
    """Each piece has a length, the flag that ends it and whether a reset follows. 150 unflagged rows come last."""
    ends = np.cumsum([length for length, _, _ in pieces], dtype=int) - 1
    rows = sum(length for length, _, _ in pieces) + 150
    kinds, is_reset = np.array([piece[1] for piece in pieces], str), np.array([piece[2] for piece in pieces], bool)
    terminals, timeouts = (ends[np.isin(kinds, [kind, "both"])] for kind in ("terminal", "timeout"))
    truth = ball(rows, ends[is_reset] + 1, terminals, timeouts, seed)
    added = [episodes(added_lengths)] * repeats if added_lengths else []
    with tempfile.TemporaryDirectory() as folder:
        dataset = read_dataset(
            save(Path(folder, "in.hdf5"), truth if recorded else without(truth, "next_observations"))
        )
        write_expanded(Path(folder, "out.hdf5"), dataset, iter(added), sum(map(len, added)), {"episode_limit": 30})
        written, expanded = load(Path(folder, "out.hdf5")), read_dataset(Path(folder, "out.hdf5"))

    assert not dataset.continues[[*ends[is_reset], *terminals, rows - 1]].any()
    assert dataset.continues[np.setdiff1d(np.arange(rows - 1), ends)].all()

    assert {key: (values.dtype, values.ndim) for key, values in written.items()} == TYPES
    assert {len(values) for values in written.values()} == {rows + sum(map(len, added))}
    assert not (written["terminals"] & written["timeouts"]).any()
    for key in "observations", "actions", "rewards", "terminals":
        np.testing.assert_array_equal(written[key][:rows], truth[key])
    timed_out = kinds == "timeout" if "timeout" in kinds else is_reset & (kinds == "no flag")
    assert np.flatnonzero(written["timeouts"][:rows]).tolist() == [*ends[timed_out], rows - 1]
    known = dataset.continues[:, None] | recorded
    np.testing.assert_array_equal(
        written["next_observations"][:rows], np.where(known, truth["next_observations"], truth["observations"])
    )
    assert not written["infos/synthetic"][:rows].any()
    assert written["infos/source_row"][:rows].tolist() == list(range(rows))
    for key in TYPES if added else ():
        expected = np.concatenate([getattr(part, key.removeprefix("infos/")) for part in added])
        np.testing.assert_array_equal(written[key][rows:], expected)

    assert expanded.episode_lengths[expanded.episode_ends > rows].tolist() == added_lengths * repeats
    np.testing.assert_array_equal(expanded.continues[rows:], ~(expanded.terminals | expanded.timeouts)[rows:])
    assert expanded.resets[expanded.resets >= rows].tolist() == [
        end for end in expanded.episode_ends[:-1] if end >= rows
    ]
    assert_same_rows(original_rows(expanded), dataset)
    assert fingerprint(original_rows(expanded)) == fingerprint(dataset)


def test_collected_data_is_written_as_it_is(tmp_path):
    arrays = clean() | {"infos/qpos": np.ones((400, 2))}
    write_dataset(tmp_path / "new.hdf5", arrays, {"env": "maze2d-umaze", "episode_limit": 300, "seed": 4})
    np.testing.assert_equal(load(tmp_path / "new.hdf5"), arrays)
    dataset = read_dataset(tmp_path / "new.hdf5")
    assert (dataset.env_id, dataset.episode_limit, dataset.synthetic) == ("maze2d-umaze", 300, None)
    assert dataset.provenance == {"format_version": 1, "env": "maze2d-umaze", "episode_limit": 300, "seed": 4}


@pytest.mark.parametrize("suffix", ["hdf5", "npz"])
def test_infos_and_metadata_survive_two_expansions(tmp_path, suffix):
    weights = np.random.default_rng(0).normal(size=(256, 256))
    extras = {
        "infos/qpos": np.arange(1, 801, dtype=">f8").reshape(400, 2),
        "infos/deep/name": np.full(400, "ant", h5py.string_dtype() if suffix == "hdf5" else "U3"),
        "infos/short": np.ones(3),
        "metadata/algorithm": "SAC",
        "metadata/policy/fc0/weight": weights,
    }
    path = tmp_path / f"in.{suffix}"
    save(path, clean() | extras) if suffix == "hdf5" else np.savez(path, **clean(), **extras)
    dataset = read_dataset(path)
    assert "infos/short" in dataset.problems[0]
    write_expanded(tmp_path / "first.hdf5", dataset, [episodes([30])], 30, {"target_return": 9.5, "env": "Other-v0"})
    first = read_dataset(tmp_path / "first.hdf5")
    assert (first.provenance["target_return"], first.env_id, original_rows(first).env_id) == (9.5, "Other-v0", None)
    write_expanded(tmp_path / "second.hdf5", original_rows(first), [episodes([5])], 5, {})

    written = load(tmp_path / "second.hdf5")
    assert set(written) == {*TYPES, "infos/qpos", "infos/deep/name"}
    np.testing.assert_array_equal(written["infos/qpos"], np.r_[extras["infos/qpos"], np.zeros((5, 2))])
    assert written["infos/deep/name"].tolist() == [b"ant"] * 400 + [b""] * 5
    with h5py.File(tmp_path / "second.hdf5") as file:
        assert file.attrs["metadata/algorithm"] == "SAC"
        np.testing.assert_array_equal(file.attrs["metadata/policy/fc0/weight"], weights)
    with pytest.raises(BgtoolError, match="already expanded"):
        write_expanded(tmp_path / "third.hdf5", first, [], 0, {})


def test_added_episodes_are_written_as_they_come(read, tmp_path, monkeypatch):
    monkeypatch.setattr(write, "_ROWS_PER_WRITE", 1000)
    block, sizes = episodes([10_000]), []

    def blocks():
        for _ in range(4):
            yield block
            sizes.append(sum(path.read_bytes().count(block.rewards[:8].tobytes()) for path in tmp_path.glob(".out*")))

    write_expanded(tmp_path / "out.hdf5", read(clean()), blocks(), 40_000, {})
    assert sizes[-1] >= 3


@pytest.mark.parametrize(
    ("added", "rows", "message"),
    [
        (episodes([10]), 11, "410 of the 411 rows"),
        (episodes([10]), 9, "more than the 409 rows"),
        (episodes([21]), 21, "the limit is 20"),
        (replace(episodes([10]), timeouts=np.zeros(10, bool)), 10, "without a flag"),
        (replace(episodes([10]), terminals=np.ones(10, bool)), 10, "both flags"),
        (replace(episodes([10]), rewards=np.full(10, np.nan)), 10, "not finite"),
    ],
)
def test_episodes_that_break_the_contract_leave_no_file(read, tmp_path, added, rows, message):
    with pytest.raises(ValueError, match=message):
        write_expanded(tmp_path / "out.hdf5", read(clean()), [added], rows, {"episode_limit": 20})
    assert not (tmp_path / "out.hdf5").exists() and not list(tmp_path.glob("*.partial"))


def test_an_interrupted_write_keeps_the_earlier_file(read, tmp_path):
    def interrupted():
        yield episodes([10])
        raise KeyboardInterrupt

    (tmp_path / "out.hdf5").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_expanded(tmp_path / "out.hdf5", read(clean()), interrupted(), 20, {})
    assert (tmp_path / "out.hdf5").read_text() == "earlier" and not list(tmp_path.glob("*.partial"))


def test_an_expanded_file_that_was_cut_down_is_refused(read, tmp_path):
    write_expanded(tmp_path / "out.hdf5", read(clean()), [episodes([10])], 10, {})
    with h5py.File(tmp_path / "out.hdf5", "a") as file:
        del file["infos/synthetic"]
    with pytest.raises(BgtoolError, match="was changed after bgtool expanded it"):
        read_dataset(tmp_path / "out.hdf5")


FULL_DISK = """
import resource, sys
from pathlib import Path
from bgtool.data.export import export_dataset
from bgtool.data.read import read_dataset
from bgtool.data.write import write_dataset, write_expanded
from bgtool.errors import BgtoolError

dataset, out = read_dataset(sys.argv[1]), Path(sys.argv[2])
writers = [
    lambda: write_expanded(out, dataset, [], 0, {}),
    lambda: write_dataset(out, {"rewards": dataset.rewards, "observations": dataset.observations}, {}),
    lambda: export_dataset(dataset, "dt-pickle", out, None),
]
hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
for writer in writers:
    writer()
    size = out.stat().st_size
    out.write_text("earlier")
    for room in 0, 100, 3000, size // 2, size - 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, hard))
        try:
            writer()
        except BgtoolError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
        assert out.read_text() == "earlier" and not list(out.parent.glob("*.partial"))

resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, hard))
try:
    export_dataset(dataset, "minari", out.with_name("maze-v0"), None)
except BgtoolError as error:
    print(error)
assert not out.with_name("maze-v0").exists()
"""


def test_a_full_disk_gives_an_error_and_no_half_file(tmp_path):
    source = save(tmp_path / "in.hdf5", clean() | {"infos/name": np.full(400, "ant", h5py.string_dtype())})
    command = [sys.executable, "-B", "-c", FULL_DISK, source, tmp_path / "out"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0 and "Error" not in result.stderr
    assert result.stdout.count("File too large") == 16


def test_a_file_of_format_version_1_still_opens():
    dataset = read_dataset(Path(__file__).parent / "samples" / "expanded-format-1.hdf5")
    assert (dataset.env_id, dataset.episode_limit, dataset.provenance["target_return"]) == ("maze2d-umaze", 300, 32.0)
    assert dataset.episode_lengths.tolist() == [10, 10, 10, 4, 6]
    assert np.flatnonzero(dataset.terminals).tolist() == [19, 39]
    assert (len(original_rows(dataset)), dataset.synthetic.sum(), dataset.info_keys) == (30, 8, ("infos/qpos",))
