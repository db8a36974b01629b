"""A run gets back the dataset that it was fitted on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from data_samples import assert_same_rows, flat_trips, late_trips, load, without

from bgtool.data.dataset import Reading
from bgtool.data.read import fingerprint, original_rows, read_dataset
from bgtool.data.reference import describe_source, keep_source, reopen_source
from bgtool.errors import BgtoolError

# Files that version 0.1.0 read otherwise, with the fingerprints that its runs stored for them.
SAMPLES = Path(__file__).parent / "samples" / "first-rules"
FINGERPRINTS = json.loads((SAMPLES / "fingerprints.json").read_text())


def stored(name, path=None):
    return {"path": str(path or SAMPLES / f"{name}.npz"), "relative_path": "gone", "fingerprint": FINGERPRINTS[name]}


@pytest.mark.parametrize("name", ["collisions", "no-timeouts", "shifted"])
def test_an_earlier_run_whose_models_still_hold_gets_todays_reading(name, tmp_path, capsys):
    today = read_dataset(SAMPLES / f"{name}.npz")
    assert fingerprint(today) != FINGERPRINTS[name]
    assert_same_rows(reopen_source(stored(name), tmp_path), today)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(("name", "cause"), [("masks", "terminals are time limits"), ("late", "a row late")])
def test_an_earlier_run_on_a_misreading_opens_and_asks_for_a_new_fit(name, cause, tmp_path, capsys):
    assert fingerprint(reopen_source(stored(name), tmp_path)) == FINGERPRINTS[name]
    assert cause in (warning := capsys.readouterr().err) and "bgtool fit" in warning


def test_an_earlier_run_still_notices_a_changed_file(tmp_path):
    with pytest.raises(BgtoolError, match="has changed"):
        reopen_source(stored("shifted", SAMPLES / "no-timeouts.npz"), tmp_path)


def test_an_earlier_expansion_of_a_misread_file_is_read_whole():
    path = SAMPLES / "late-expanded.hdf5"
    for key in "observations", "next_observations", "actions", "rewards", "terminals", "timeouts":
        np.testing.assert_array_equal(getattr(read_dataset(path), key), load(path)[key])
    assert fingerprint(original_rows(read_dataset(path))) == FINGERPRINTS["late"]


@pytest.mark.parametrize(
    ("source", "reading"),
    [
        (late_trips(), Reading()),
        (flat_trips() | {"note": np.array([object()] * 1200), "file": np.ones(1200)}, Reading("late")),
        (without(flat_trips(), "timeouts"), Reading(episode_limit=25)),
    ],
)
def test_arrays_in_memory_and_their_reading_move_with_the_run(source, reading, tmp_path):
    dataset = read_dataset(source, reading)
    keep_source(dataset, tmp_path / "run")
    record = json.loads(json.dumps(describe_source(dataset, fingerprint(dataset), tmp_path / "run")))
    again = reopen_source(record, Path(shutil.move(tmp_path / "run", tmp_path / "moved")))
    assert_same_rows(again, dataset)
    assert again.info_keys == dataset.info_keys
