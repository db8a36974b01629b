"""Fetch D4RL's published files and Minari's datasets."""

import json
import re
import urllib.request
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

import h5py

from bgtool import console
from bgtool.data.minari_source import MAIN_FILE, METADATA_FILE, MINARI_ID, dataset_folder, local_folder
from bgtool.data.sink import writing
from bgtool.data.stock_names import STEMS
from bgtool.errors import BgtoolError
from bgtool.files import HDF5_SUFFIXES, check_output, check_suffix

D4RL_URL = "http://rail.eecs.berkeley.edu/datasets/offline_rl/"
MINARI_URL = "https://huggingface.co/datasets/farama-minari/"
_FOLDERS = {"maze2d": "maze2d", "antmaze": "ant_maze_v2"}
D4RL_FILES = {
    task: f"{_FOLDERS.get(task.partition('-')[0], 'gym_mujoco_v2')}/{stems[max(stems)]}.hdf5"
    for task, stems in STEMS.items()
    if not re.search(r"dense|random|(?<!medium)-expert", task)
}
_TIMEOUT_SECONDS = 60
_BLOCK_BYTES = 1 << 20


def download(name: str, out: Path | None, force: bool, base_url: str = D4RL_URL, minari_url: str = MINARI_URL) -> Path:
    """Fetch a D4RL task's file, by default to NAME.hdf5, or a Minari id, by default to Minari's own folder."""
    for task, url_path in D4RL_FILES.items():
        if name in (task, f"{task}-v1" if task.startswith("maze2d") else f"{task}-v2"):
            path = Path(out or f"{task}.hdf5")
            _check_target(path, force)
            check_suffix(path, HDF5_SUFFIXES)
            with writing(path) as partial:
                _fetch_hdf5(f"{base_url.rstrip('/')}/{url_path}", partial)
            return path
    if "/" in name and name.isascii() and MINARI_ID.fullmatch(name):
        return _download_minari(name, Path(out or local_folder(name)), force, minari_url)
    raise BgtoolError(
        f"There is no dataset '{name}' to download. Give a Minari id such as D4RL/door/human-v2, "
        f"or one of {', '.join(D4RL_FILES)}."
    )


def _check_target(path: Path, force: bool) -> None:
    if path.is_dir() and dataset_folder(path) != path:
        raise BgtoolError(f"{path} is a folder that the download would replace. Name a new file or folder inside it.")
    check_output(path, force)


def _download_minari(dataset_id: str, folder: Path, force: bool, minari_url: str) -> Path:
    """Minari keeps each top namespace in one repository. Its own client would leave a partial folder when stopped."""
    _check_target(folder, force)
    repository, inner_path = dataset_id.split("/", 1)
    url = f"{minari_url.rstrip('/')}/{repository}/resolve/main/{inner_path}/data"
    with writing(folder) as partial:
        (data := partial / "data").mkdir(parents=True)
        _fetch(f"{url}/{METADATA_FILE}", data / METADATA_FILE)
        try:
            data_format = json.loads((data / METADATA_FILE).read_bytes())["data_format"]
        except (ValueError, KeyError, TypeError) as error:
            raise BgtoolError(f"{url}/{METADATA_FILE} is not Minari's metadata. Check your proxy settings.") from error
        if data_format != "hdf5":
            raise BgtoolError(f"{dataset_id} is stored as {data_format}. Fetch it with `minari download {dataset_id}`.")
        _fetch_hdf5(f"{url}/{MAIN_FILE}", data / MAIN_FILE)
    return folder


def _fetch_hdf5(url: str, path: Path) -> None:
    _fetch(url, path)
    try:  # There are no checksums, but HDF5's header gives the file's length.
        h5py.File(path, "r").close()
    except OSError as error:
        raise BgtoolError(f"What {url} sent is not a whole HDF5 file, and was not kept. Try again later.") from error


def _fetch(url: str, path: Path) -> None:
    def failure(cause: object, remedy: str = "Check the connection and try again.") -> BgtoolError:
        return BgtoolError(f"Downloading {url} failed: {cause}. Nothing was kept. {remedy}")

    try:
        response = urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        raise failure(error, "Check the name, or try again later.") from error
    except (OSError, HTTPException) as error:
        raise failure(getattr(error, "reason", error)) from error
    expected, received = response.length, 0
    megabytes = None if expected is None else -(-expected // _BLOCK_BYTES)
    with response, path.open("wb") as file, console.progress("Downloading MiB", megabytes) as advance:
        while True:
            try:
                block = response.read(_BLOCK_BYTES)
            except (OSError, HTTPException) as error:
                raise failure(error) from error
            if not block:
                break
            received += file.write(block)
            advance(1)
    if expected is not None and received != expected:
        raise failure(f"the connection closed after {received:,} of {expected:,} bytes")
