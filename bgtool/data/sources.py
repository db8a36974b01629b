"""Find out what kind of source a user has named, and open it."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from bgtool.data.containers import Container, open_file
from bgtool.data.minari_source import MINARI_ID, dataset_folder, local_folder, open_minari
from bgtool.errors import BgtoolError


def locate(source: str | Path) -> Path:
    """The file or Minari folder that `source` names. A path that exists wins over a Minari id."""
    path = Path(source).expanduser()
    if not path.exists() and MINARI_ID.fullmatch(path.as_posix()):
        path = local_folder(path.as_posix())
        if not path.exists():
            raise BgtoolError(
                f"{source} is neither a file nor a local Minari dataset (there is no {path}). "
                f"Check the name, or fetch it with `bgtool download {source}`."
            )
    if not path.exists():
        raise BgtoolError(f"{path} does not exist. Give an HDF5 or .npz file, a Minari folder or a Minari id.")
    if folder := dataset_folder(path):
        return folder
    if not path.is_file():
        raise BgtoolError(
            f"{path} is neither a regular file nor a Minari folder, which holds data/metadata.json. "
            "Give the dataset's own file or folder."
        )
    return path


def open_source(path: Path) -> AbstractContextManager[Container]:
    return nullcontext(open_minari(path)) if path.is_dir() else open_file(path)
