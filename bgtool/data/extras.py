"""A source's other per-row arrays, such as `costs` or `infos/qpos`. They stay there until a file is written."""

import re
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from bgtool.data.containers import Container, is_image, is_plain
from bgtool.data.dataset import Dataset
from bgtool.data.layouts import flattened
from bgtool.data.limits import row_blocks
from bgtool.data.provenance import PROVENANCE_KEYS
from bgtool.data.sources import open_source
from bgtool.errors import BgtoolError

# Where actions are a row late, these are too. Anything else describes the row's state.
_OF_THE_STEP = re.compile(r"cost|reward|discount|action|log_?prob", re.IGNORECASE)
_MOST_LISTED = 12


class Extras(NamedTuple):
    keys: tuple[str, ...]
    notes: list[str]
    problems: list[str]


def find_extras(container: Container, used: Collection[str], rows: int) -> Extras:
    kept, images, uneven, odd = (list[str]() for _ in range(4))
    for key, array in sorted(container.arrays.items()):
        if key in used or key in PROVENANCE_KEYS or key.startswith("metadata/"):
            continue
        if is_image(key, array):
            images.append(key)
        elif array.shape[:1] == (rows,) and is_plain(array.dtype):
            kept.append(key)
        elif array.shape or key.startswith("infos/"):
            (odd if key.startswith("infos/") or array.shape[:1] in ((rows,), (rows + 1,)) else uneven).append(key)

    def listed(what: str, keys: list[str]) -> list[str]:
        more = f" and {len(keys) - _MOST_LISTED:,} more" if len(keys) > _MOST_LISTED else ""
        return [f"{what}, and left out of any output: {', '.join(keys[:_MOST_LISTED])}{more}."] if keys else []

    notes = listed("Images", images) + listed("Not one entry a row", uneven)
    return Extras(tuple(kept), notes, listed("Not one plain value or array a row", odd))


def open_extras(dataset: Dataset) -> AbstractContextManager[Container]:
    return open_source(dataset.path) if dataset.in_memory is None else nullcontext(flattened(dataset.in_memory))


def extra_blocks(source: Container, dataset: Dataset, key: str) -> Iterator[np.ndarray]:
    """The array's values for the dataset's rows, a few megabytes at a time."""
    stored, picked = source.arrays.get(key), dataset.stored_rows
    if picked is not None and _OF_THE_STEP.search(key):
        picked = picked + 1
    needed = len(dataset) if picked is None else int(picked[-1]) + 1
    if stored is None or stored.shape[:1] < (needed,):
        raise BgtoolError(f"'{key}' in {dataset.path} has changed since it was read. Run the command again.")
    for rows in row_blocks((needed, *stored.shape[1:])):
        values = source.read(key, rows).astype(stored.dtype.newbyteorder("="), copy=False)
        if picked is not None:
            values = values[picked[slice(*np.searchsorted(picked, [rows.start, rows.stop]))] - rows.start]
        yield values
