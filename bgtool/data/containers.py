"""Open HDF5 and .npz files as named arrays, after checking that reading them is safe."""

import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any, Protocol

import h5py
import numpy as np
from h5py import h5l, h5z

from bgtool.data.limits import MAX_COLUMNS, check_size
from bgtool.errors import BgtoolError

# What h5py, zipfile and numpy raise on damaged bytes.
DAMAGE = (
    OSError,
    RuntimeError,
    KeyError,
    ValueError,
    TypeError,
    EOFError,
    SyntaxError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
)
_KNOWN_ATTRIBUTE = re.compile(r"bgtool|env_id|env_name|metadata/.+")
_FETCH_AGAIN = "Download or copy it again."
_CONVERT = (
    "If you trust the file, load it yourself and save its arrays, episodes back to back, with "
    "numpy.savez('data.npz', observations=..., actions=..., rewards=..., terminals=..., timeouts=...)."
)
# Any other filter would make HDF5 load a plugin.
_BUILT_IN_FILTERS = {
    h5z.FILTER_DEFLATE,
    h5z.FILTER_SHUFFLE,
    h5z.FILTER_FLETCHER32,
    h5z.FILTER_SZIP,
    h5z.FILTER_NBIT,
    h5z.FILTER_SCALEOFFSET,
    h5z.FILTER_LZF,
}


class Stored(Protocol):
    """An array whose shape and type are known before it is read."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, index: Any, /) -> Any: ...


@dataclass
class LazyArray:
    """An array that can only be loaded whole. Read in order, it is held until its last row has been taken."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], np.ndarray]
    _held: np.ndarray | None = None

    def __getitem__(self, index: Any) -> Any:
        values = self.load() if self._held is None else self._held
        self._held = values if isinstance(index, slice) and index.stop < len(values) else None
        return values[index]


@dataclass(frozen=True)
class Container:
    path: Path
    arrays: Mapping[str, Stored]
    attributes: Mapping[str, Any]
    is_minari: bool = False
    observation_keys: tuple[str, ...] = ()  # the parts that were joined into observations
    ends: np.ndarray | None = None  # each episode's last row, where the source keeps episodes apart

    def refuse_pickled(self, key: str) -> None:
        if _is_pickled(self.arrays[key].dtype):
            raise BgtoolError(f"'{key}' in {self.path} holds pickled objects, which could run code. {_CONVERT}")

    def read(self, key: str, rows: slice | None = None) -> np.ndarray:
        try:
            return np.asarray(self.arrays[key][() if rows is None else rows])
        except DAMAGE as error:
            place = "" if rows is None else f" in rows {rows.start:,} to {rows.stop - 1:,}"
            raise BgtoolError(
                f"{self.path} is corrupt: '{key}' can't be read{place} ({error}). {_FETCH_AGAIN}"
            ) from error


@contextmanager
def open_file(path: Path) -> Iterator[Container]:
    """Open a file by what it holds, whatever its suffix."""
    try:
        with path.open("rb") as file:
            start = file.read(2)
    except OSError as error:
        raise BgtoolError(f"{path} can't be opened: {error.strerror}. Check the path and its permissions.") from error
    if not start:
        raise BgtoolError(f"{path} is empty (0 bytes). {_FETCH_AGAIN}")
    if start == b"PK":
        opener = _open_npz
    elif start == b"\x89H" or h5py.is_hdf5(path):  # The first test keeps a file that is cut very short.
        opener = open_hdf5
    elif start[0] == 0x80 or path.suffix in (".pkl", ".pickle", ".p"):
        raise _pickle_refused(path)
    else:
        raise BgtoolError(f"{path} is neither HDF5 nor .npz. Give a D4RL-style file, a Minari folder or a Minari id.")
    with opener(path) as container:
        yield container


@contextmanager
def open_hdf5(path: Path) -> Iterator[Container]:
    with _refusing_damage(path):
        file = h5py.File(path, "r")
    with file:
        with _refusing_damage(path):
            arrays = _self_contained_datasets(path, file)
            read = [array for key, array in arrays.items() if not is_image(key, array)]
            check_size(path, sum(_declared_bytes(array, array.chunks) for array in read))
            attributes = {key: file.attrs[key] for key in file.attrs if _KNOWN_ATTRIBUTE.fullmatch(str(key))}
        yield Container(path, arrays, attributes)


def _self_contained_datasets(path: Path, file: h5py.File) -> dict[str, h5py.Dataset]:
    def refuse(key: str, how: str) -> BgtoolError:
        return BgtoolError(
            f"'{key}' in {path} links to another file ({how}), and bgtool reads only the file that it is given. "
            "Copy the arrays into one self-contained file."
        )

    links: dict[bytes, int] = {}
    file.id.links.visit(lambda name, link: links.update({name: link.type}), info=True)
    # All links are checked before any is followed, since a soft link may lead to an external one.
    for name, kind in links.items():
        if kind not in (h5l.TYPE_HARD, h5l.TYPE_SOFT):
            raise refuse(name.decode(errors="replace"), "an external link")
    datasets = {}
    for name, kind in links.items():
        key, item = name.decode(errors="replace"), file[name] if kind == h5l.TYPE_HARD else file.get(name)
        if not isinstance(item, h5py.Dataset):
            continue
        layout = item.id.get_create_plist()
        if layout.get_layout() == h5py.h5d.VIRTUAL:
            raise refuse(key, "a virtual dataset")
        if layout.get_external_count():
            raise refuse(key, "external storage")
        if plugins := {layout.get_filter(index)[0] for index in range(layout.get_nfilters())} - _BUILT_IN_FILTERS:
            raise BgtoolError(
                f"'{key}' in {path} needs HDF5 filter plugin {min(plugins)}, and bgtool loads no plugins. "
                "Rewrite the file with gzip: h5repack -f GZIP=4 IN OUT."
            )
        if item.shape is not None:
            datasets[key] = item
    return datasets


def _unzip(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    with archive.open(member) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def _zipped_array(archive: zipfile.ZipFile, member: str) -> LazyArray:
    with archive.open(member) as stream:
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    return LazyArray(shape, dtype, partial(_unzip, archive, member))


@contextmanager
def _open_npz(path: Path) -> Iterator[Container]:
    with _refusing_damage(path):
        archive = zipfile.ZipFile(path)
    with archive:
        if any(member.endswith(".pkl") for member in archive.namelist()):  # torch.save's format
            raise _pickle_refused(path)
        with _refusing_damage(path):
            members = [member for member in archive.namelist() if member.endswith(".npy")]
            arrays = {member.removesuffix(".npy"): _zipped_array(archive, member) for member in members}
        check_size(path, sum(_declared_bytes(array) for key, array in arrays.items() if not is_image(key, array)))
        with _refusing_damage(path):  # Single texts stand in for HDF5's attributes.
            texts = [key for key, array in arrays.items() if not array.shape and array.dtype.kind == "U"]
            attributes = {key: str(arrays[key][()]) for key in texts if _KNOWN_ATTRIBUTE.fullmatch(key)}
        yield Container(path, arrays, attributes)


def _declared_bytes(array: Stored, chunks: tuple[int, ...] | None = None) -> int:
    # Narrow columns grow to float32 when they are read, and HDF5 inflates a whole chunk at a time.
    width = max(array.dtype.itemsize, 4 if len(array.shape) > 1 else 1)
    return max(abs(math.prod(array.shape)), math.prod(chunks or ())) * width


def is_image(key: str, array: Stored) -> bool:
    """Whether this is a picture a row, which is never read. Whatever a file keeps as infos or metadata is copied."""
    row = [length for length in array.shape[1:] if length != 1]
    large = len(row) > 2 or array.dtype == np.uint8 or math.prod(row) > MAX_COLUMNS
    return len(row) > 1 and large and not key.startswith(("infos/", "metadata/")) and "/infos/" not in key


def is_plain(dtype: np.dtype) -> bool:
    return dtype.kind in "biufSU" or h5py.check_string_dtype(dtype) is not None


def _is_pickled(dtype: np.dtype) -> bool:
    return dtype.hasobject and not dtype.metadata  # h5py marks its own object types.


def _pickle_refused(path: Path) -> BgtoolError:
    return BgtoolError(f"{path} is a pickle, which could run code when loaded, so bgtool doesn't open it. {_CONVERT}")


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except BlockingIOError as error:
        raise BgtoolError(f"Another program is writing {path}. Wait until it has closed the file.") from error
    except DAMAGE as error:
        if promised := re.search(r"truncated file.*stored_eof = (\d+)", str(error)):
            raise BgtoolError(
                f"{path} is truncated: it has {path.stat().st_size:,} bytes, and its header promises "
                f"{int(promised[1]):,}. {_FETCH_AGAIN}"
            ) from error
        raise BgtoolError(f"{path} is corrupt or truncated ({error}). {_FETCH_AGAIN}") from error
