import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from data_samples import load, save

import bgtool
from bgtool import BgtoolError
from bgtool.data.read import original_rows, read_dataset
from bgtool.data.write import write_expanded
from bgtool.reporting.novelty import least_familiar


def test_a_skip_opens_the_page_and_its_reasons_stay_text(maze, folder):
    identity = json.loads((maze.run / "run.json").read_text())["identity"]
    made = {"verdict": "skip", "reasons": ["Nothing <b>to</b> gain."], "added_rows": 0, "run_identity": identity}
    write_expanded(Path("same.hdf5"), read_dataset(maze.data), [], 0, made)
    assert bgtool.report(maze.run, data="same.hdf5")["verdict"] == "skip"
    page = Path("report.html").read_text()
    assert page.index("Verdict: skip") < page.index("Nothing &lt;b&gt;to") < page.index("<img")
    assert "least like" not in page


def test_a_planted_row_is_the_least_familiar(maze, folder):
    shutil.copy(maze.expanded, "planted.hdf5")
    with h5py.File("planted.hdf5", "r+") as file:
        row = int(np.flatnonzero(file["infos/synthetic"][:])[7])
        file["observations"][row, 3] = 1000
    dataset = read_dataset("planted.hdf5")
    found = least_familiar(original_rows(dataset), dataset, dataset.synthetic & (np.arange(len(dataset)) < 8000))
    assert (found.rows[0], found.columns[0]) == (row, 3)
    assert dataset.observations[found.nearest[0], 3] > np.quantile(dataset.observations[:4000, 3], 0.9)
    assert found.distances[0] > 10 * found.usual


def test_another_datasets_policy_is_refused(maze, folder):
    other = save("other.hdf5", {key: column[:2000] for key, column in load(maze.data).items()})
    bgtool.train_dt(other, "theirs", env="maze2d-umaze", preset="smoke", episode_limit=5)
    with pytest.raises(BgtoolError, match="another dataset"):
        bgtool.report(maze.run, data=maze.expanded, policy="theirs")
    bgtool.train_dt(maze.expanded, "ours", preset="smoke", episode_limit=5)
    page = Path(bgtool.report(maze.run, data=maze.expanded, policy="ours")["report"]).read_text()
    for title in "Simulator replay", "Returns", "Where episodes end", "column&#x27;s range", "least like any":
        assert title in page
