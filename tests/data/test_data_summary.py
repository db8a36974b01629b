import json

import numpy as np
from data_samples import ball, clean, episodes

from bgtool.data.read import read_dataset
from bgtool.data.summary import print_summary, summarise
from bgtool.data.write import write_expanded


def test_a_clean_file(read, capsys):
    summary = summarise(read(clean()))
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    assert [summary[key] for key in ("rows", "episodes", "terminals", "timeouts", "unbroken_runs")] == [400, 4, 1, 3, 3]
    assert summary["returns"]["max"] == clean()["rewards"].reshape(4, 100).sum(1).max()
    print_summary(summary)
    printed = capsys.readouterr()
    assert not printed.out and "'terminals' and 'timeouts'" in printed.err and "No problems found" in printed.err


def test_an_expanded_file(read, tmp_path, capsys):
    added = episodes([10, 20])
    write_expanded(tmp_path / "out.hdf5", read(clean()), [added] * 2, 60, {"target_return": 99.0, "return_scale": 0.01})
    summary = summarise(read_dataset(tmp_path / "out.hdf5"))
    assert [summary[key] for key in ("original_rows", "added_rows", "generated_rows", "added_episodes")] == [
        400,
        60,
        56,
        4,
    ]
    assert summary["added_returns"]["min"] == added.rewards[:10].sum(dtype=np.float64)
    assert (summary["target_return"], summary["return_scale"]) == (99.0, 0.01)
    print_summary(summary)
    assert "Recommended target return" in capsys.readouterr().err


def test_problems(read):
    order = np.random.default_rng(0).permutation(300)
    arrays = {key: values[order] for key, values in ball(300).items()}
    summary = summarise(read(arrays | {"rewards": np.zeros(300), "actions": arrays["actions"] * [3, 0]}))
    assert summary["constant_actions"] == [1]
    for expected in "Every reward is 0", "shuffled transitions", "Actions reach":
        assert any(expected in problem for problem in summary["problems"])
