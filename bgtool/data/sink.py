"""Create an HDF5 or .npz file that appears whole or not at all, even on a full disk."""

import io
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bgtool.data.limits import row_blocks
from bgtool.errors import BgtoolError
from bgtool.files import atomic, remove
from bgtool.signals import held_signals


class _ForgivingFile(io.FileIO):
    """Keeps write errors from HDF5, which can't close a file after one and may then crash the process."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        whole = remaining = memoryview(data).cast("B")
        try:
            while remaining and not self.failure:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure


class Sink:
    """Uncompressed datasets of a known length, each filled from its first row to its last."""

    def __init__(self, file: h5py.File, stream: _ForgivingFile, rows: int, heed_signals: Callable[[], None]) -> None:
        self._file, self._stream, self._rows, self._heed_signals = file, stream, rows, heed_signals
        self._datasets: dict[str, h5py.Dataset] = {}
        self._filled: dict[str, int] = {}

    @property
    def keys(self) -> list[str]:
        return list(self._filled)

    def append(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Add rows to these keys. A key's first rows fix its type and width."""
        for key, values in arrays.items():
            values = _storable(values)
            if key not in self._datasets:
                self._datasets[key] = self._file.create_dataset(key, (self._rows, *values.shape[1:]), values.dtype)
            start = self._filled.get(key, 0)
            if start + len(values) > self._rows:
                raise ValueError(f"'{key}' was given more than the {self._rows} rows announced")
            self._datasets[key][start : start + len(values)] = values
            self._filled[key] = start + len(values)
            self._stream.raise_failure()
            self._heed_signals()

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for key, value in attributes.items():
            self._file.attrs[key] = value.replace("\0", "") if isinstance(value, str) else _storable(np.asarray(value))

    def check_filled(self) -> None:
        for key, filled in self._filled.items():
            if filled != self._rows:
                raise ValueError(f"'{key}' was given {filled} of the {self._rows} rows announced")


def _storable(values: np.ndarray) -> np.ndarray:
    return values.astype(h5py.string_dtype()) if values.dtype.kind in "UO" else values


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """`atomic`, with the disk's refusals put in the user's terms."""
    try:
        with atomic(path) as partial:
            yield partial
    except OSError as error:
        raise BgtoolError(
            f"{path} could not be written: {error.strerror or error}. Nothing was changed. "
            "Free some disk space or choose another path."
        ) from error


def write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with writing(path) as partial:
        _zip_arrays(partial, arrays)


def _zip_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """As `numpy.savez`, but for any key, and a block of rows at a time."""
    with zipfile.ZipFile(path, "w") as archive:
        for key, array in arrays.items():
            if array.dtype.hasobject:  # HDF5's text, which numpy would pickle.
                texts = [text.decode(errors="replace") if isinstance(text, bytes) else text for text in array[()].flat]
                array = np.array(texts, str).reshape(array.shape)
            header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                for rows in row_blocks(array.shape) if array.shape else [()]:
                    member.write(np.asarray(array[rows], array.dtype).tobytes())


@contextmanager
def create_arrays(path: Path, rows: int) -> Iterator[Sink]:
    """An HDF5 file, or an .npz if `path` says so. That has no attributes, so they become arrays."""
    with writing(path) as partial:
        with _filling(partial, rows) as sink:
            yield sink
        if path.suffix.lower() == ".npz":  # A zip file takes one array at a time, and rows come for all at once.
            with h5py.File(partial, "r") as file:
                remove(partial)  # It stays readable while it is open.
                attributes = {key: np.asarray(value) for key, value in file.attrs.items()}
                _zip_arrays(partial, {key: file[key] for key in sink.keys} | attributes)


@contextmanager
def _filling(path: Path, rows: int) -> Iterator[Sink]:
    # HDF5 calls back into Python to write. A signal's exception there, or as it opens or closes, leaves the file open.
    with held_signals() as heed_signals, _ForgivingFile(path, "w+") as stream:
        # Tracking order selects the storage that allows attributes over 64 kB, such as policy weights.
        with h5py.File(stream, "w", track_order=True) as file:
            sink = Sink(file, stream, rows, heed_signals)
            yield sink
            sink.check_filled()
        stream.raise_failure()
