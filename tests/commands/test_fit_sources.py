"""What `fit` is told about its data reaches `expand` through the run."""

import shutil

import numpy as np
import pytest
from data_samples import flat_trips, late_trips, load

import bgtool
from bgtool import BgtoolError


def test_arrays_in_memory_are_fitted_and_expanded_later(folder):
    episodes = [episode | {"costs": episode["reward"]} for episode in late_trips()]
    run = bgtool.fit(episodes, preset="smoke", alignment="late")["run"]
    bgtool.expand(shutil.move(run, "moved"), "out.hdf5", rows=50)
    written, truth = load("out.hdf5"), flat_trips()
    for key in truth:
        np.testing.assert_array_equal(written[key][:1200], truth[key])
    np.testing.assert_array_equal(written["costs"][:1200, 0], truth["rewards"])


def test_fit_names_the_problems_that_inspect_does(folder, capsys):
    arrays = flat_trips() | {"rewards": np.zeros(1200)}
    (problem,) = bgtool.inspect(arrays)["problems"]
    capsys.readouterr()
    bgtool.fit(arrays, preset="smoke")
    assert problem in capsys.readouterr().err


@pytest.mark.parametrize(
    ("config", "meant"),
    [({"value": {"gama": 0.9}}, "value.gamma"), ({"delta": 1}, "branches.delta"), ({"branchs": {}}, "branches")],
)
def test_a_misspelt_setting_gets_a_suggestion(folder, config, meant):
    with pytest.raises(BgtoolError, match=f"did you mean {meant}"):
        bgtool.fit("unread.hdf5", config=config)
