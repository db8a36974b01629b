"""Downloads, from a server on loopback."""

import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import minari
import pytest
from data_samples import clean, save

from bgtool.data.download import D4RL_FILES, download
from bgtool.data.export import export_dataset
from bgtool.data.read import read_dataset
from bgtool.errors import BgtoolError

MAZE = "/maze2d/maze2d-umaze-sparse-v1.hdf5"
DOOR = "/D4RL/resolve/main/door/human-v2/data/"


@pytest.fixture
def served():
    """From URL paths to (body, the length announced)."""
    return {}


@pytest.fixture
def fetch(served, tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in served:
                return self.send_error(404)
            body, length = served[self.path]
            self.send_response(200)
            if length is not None:
                self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        yield partial(download, base_url=url, minari_url=url)
        server.shutdown()


@pytest.fixture
def body(tmp_path):
    return save(tmp_path / "published.hdf5", clean()).read_bytes()


def test_the_papers_sixteen_files():
    assert len(set(D4RL_FILES.values())) == 18
    assert D4RL_FILES["hopper-medium-replay"] == "gym_mujoco_v2/hopper_medium_replay-v2.hdf5"
    assert D4RL_FILES["antmaze-medium-play"].endswith(
        "big-maze_noisy_multistart_True_multigoal_False_sparse_fixed.hdf5"
    )


@pytest.mark.parametrize("announced", [True, False])
def test_a_download_is_whole_and_needs_force_to_replace(fetch, served, body, announced):
    served[MAZE] = body, len(body) if announced else None
    path = fetch("maze2d-umaze", None, False)
    assert path == Path("maze2d-umaze.hdf5") and path.read_bytes() == body
    path.write_text("mine")
    with pytest.raises(BgtoolError, match="--force"):
        fetch("maze2d-umaze", None, False)
    assert fetch("maze2d-umaze-v1", path, True).read_bytes() == body


@pytest.mark.parametrize("fault", ["404", "closed after 5,000 of", "cut with no length", "an error page"])
def test_a_failed_download_keeps_the_earlier_file(fetch, served, body, tmp_path, fault):
    replies = {
        "closed after 5,000 of": (body[:5000], len(body)),
        "cut with no length": (body[:5000], None),
        "an error page": (b"<html>", 6),
    }
    if fault in replies:
        served[MAZE] = replies[fault]
    (tmp_path / "out.hdf5").write_text("earlier")
    with pytest.raises(BgtoolError, match=f"{fault}|not a whole HDF5 file"):
        fetch("maze2d-umaze", tmp_path / "out.hdf5", True)
    assert (tmp_path / "out.hdf5").read_text() == "earlier" and not list(tmp_path.glob("*.partial"))


def test_a_minari_id_lands_where_minari_looks(fetch, served, read, tmp_path):
    published = export_dataset(read(clean()), "minari", tmp_path / "human-v2", None) / "data"
    for name, message in ("metadata.json", "404"), ("main_data.hdf5", "main_data.hdf5 failed"):
        with pytest.raises(BgtoolError, match=message):
            fetch("D4RL/door/human-v2", None, False)
        assert not (tmp_path / "minari/D4RL/door/human-v2").exists()
        served[DOOR + name] = (published / name).read_bytes(), None
    assert fetch("D4RL/door/human-v2", None, False) == tmp_path / "minari/D4RL/door/human-v2"
    assert minari.load_dataset("D4RL/door/human-v2").total_steps == len(read_dataset("D4RL/door/human-v2")) == 400


def test_unknown_names_and_folders_as_targets(fetch, tmp_path):
    with pytest.raises(BgtoolError, match="one of maze2d-umaze, "):
        fetch("maze2d-huge", None, False)
    with pytest.raises(BgtoolError, match="is a folder"):
        fetch("maze2d-umaze", tmp_path, True)
