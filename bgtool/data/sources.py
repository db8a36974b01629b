"""Find out what kind of source a user has named, and open it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bgtool.data.containers import Container, open_file
from bgtool.data.layouts import episode_files, flattened, from_folder
from bgtool.data.minari_source import MINARI_ID, dataset_folder, local_folder, open_minari
from bgtool.errors import BgtoolError

# A path or a Minari id, a dict of arrays, or a list with one such dict for each episode.
Source = str | Path | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def locate(source: str | Path) -> Path:
    """The file or folder that `source` names. A path that exists wins over a Minari id."""
    path = Path(source).expanduser()
    if not path.exists() and MINARI_ID.fullmatch(path.as_posix()):
        path = local_folder(path.as_posix())
        if not path.exists():
            raise BgtoolError(
                f"{source} is neither a file nor a local Minari dataset (there is no {path}). "
                f"Check the name, or fetch it with `bgtool download {source}`."
            )
    if not path.exists():
        raise BgtoolError(f"{path} does not exist. Give an HDF5 or .npz file, a folder of episodes or a Minari id.")
    if folder := dataset_folder(path):
        return folder
    if not path.is_file() and not episode_files(path):
        raise BgtoolError(
            f"{path} is neither a regular file, a folder of .npz episodes nor a Minari folder, which holds "
            "data/metadata.json. Give the dataset's own file or folder."
        )
    return path


@contextmanager
def open_source(path: Path) -> Iterator[Container]:
    if path.is_dir():
        yield open_minari(path) if dataset_folder(path) else from_folder(path)
    else:
        with open_file(path) as container:
            yield flattened(container)
