import contextlib
import gc
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

# Tests run side by side on tiny tensors, where more threads only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def thawed():
    """A command that runs in this process freezes all its objects, which hides them from Hypothesis."""
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def sample_data():
    folder = os.environ.get("BGTOOL_SAMPLE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("BGTOOL_SAMPLE_DATA does not name the folder of real files")
    return Path(folder).resolve()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def maze(tmp_path_factory):
    """A small Maze2d file, a smoke run on it and that run's expansion."""
    import bgtool

    home = tmp_path_factory.mktemp("maze")
    with contextlib.chdir(home):
        bgtool.collect("maze2d-umaze", home / "maze.hdf5", rows=4000)
        bgtool.fit(home / "maze.hdf5", home / "run", preset="smoke")
        record = bgtool.expand(home / "run", home / "expanded.hdf5")
    return SimpleNamespace(data=home / "maze.hdf5", run=home / "run", expanded=home / "expanded.hdf5", record=record)
