"""Sources that keep each episode apart, or each part of an observation, presented as flat arrays."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bgtool.data.containers import Container, LazyArray, Stored, is_image, is_plain, open_file
from bgtool.data.keys import SPELLINGS, find_keys, plain_name
from bgtool.data.limits import check_size
from bgtool.errors import BgtoolError

IN_MEMORY = Path("<arrays>")
_EPISODE_GROUP = re.compile(r"(.*?\d+)/(.+)")
# Dreamer stores an observation's parts beside these, with no key that gathers them.
_NO_OBSERVATION = re.compile(r"log_?.*|discount|stepid|id|reset")


def _in_counting_order(name: str) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def episode_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.npz"), key=lambda path: _in_counting_order(path.name))


def from_folder(folder: Path) -> Container:
    def episodes() -> Iterator[tuple[str, Container]]:
        for path in episode_files(folder):
            with open_file(path) as episode:
                yield path.name, episode

    return _joined(folder, episodes(), {})


def from_memory(source: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> Container:
    """A dict of arrays, which may be nested, or a list with one for each episode, under the keys of a file of them."""
    if not isinstance(source, Mapping):
        if not source or not all(isinstance(episode, Mapping) for episode in source):
            raise BgtoolError("A list of data must hold one dict of arrays for each episode.")
        source = {f"episode_{number}": episode for number, episode in enumerate(source)}
    return Container(IN_MEMORY, dict(_named_arrays(source)), {})


def _named_arrays(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from _named_arrays(value, f"{key}/")
        elif value is not None:
            try:
                yield key, np.asarray(value)
            except (ValueError, TypeError, RuntimeError) as error:
                raise BgtoolError(f"'{key}' can't be made a numpy array ({error}). Give it one row a step.") from error


def flattened(container: Container) -> Container:
    """The container itself where it is flat already."""
    groups: dict[str, dict[str, Stored]] = defaultdict(dict)
    if "actions" not in find_keys(container.arrays):
        for key, array in container.arrays.items():
            if match := _EPISODE_GROUP.fullmatch(key):
                groups[match[1]][match[2]] = array
    names = sorted((name for name in groups if "actions" in find_keys(groups[name])), key=_in_counting_order)
    if not names:
        return container if "observations" in find_keys(container.arrays) else _gathered(container)
    episodes = ((name, Container(container.path, groups[name], {})) for name in names)
    joined = _joined(container.path, episodes, container.attributes)
    metadata = {key: array for key, array in container.arrays.items() if key.startswith("metadata/")}
    return replace(joined, arrays={**joined.arrays, **metadata})


def _parts(container: Container, role: str) -> dict[str, str]:
    """The keys of a nested observation's numeric parts, by the parts' own names in sorted order."""
    groups = set(map(plain_name, SPELLINGS[role]))
    return {
        key.partition("/")[2]: key
        for key, array in sorted(container.arrays.items())
        if "/" in key and plain_name(key.partition("/")[0]) in groups and _is_vector(key, array)
    }


def _is_vector(key: str, array: Stored) -> bool:
    return bool(array.shape) and array.dtype.kind in "biuf" and not is_image(key, array)


def _gathered(container: Container) -> Container:
    """Join the parts of nested observations into rows."""
    parts, arrays, keys = _parts(container, "observations"), dict(container.arrays), find_keys(container.arrays)
    if not parts and "observations" not in keys and "is_first" in arrays:
        loose = sorted(arrays.keys() - keys.values())
        parts = {key: key for key in loose if _is_vector(key, arrays[key]) and not _NO_OBSERVATION.fullmatch(key)}
    if not parts:
        return container
    following = _parts(container, "next_observations")
    for role, named in ("observations", parts), ("next_observations", following):
        if parts.keys() <= named.keys():
            members = [named[name] for name in parts]
            shapes = [arrays.pop(key).shape for key in members]
            if len({shape[0] for shape in shapes}) > 1:
                raise BgtoolError(
                    f"The parts of '{role}' in {container.path} have unequal lengths. Give each one row a step."
                )
            shape = shapes[0][0], sum(math.prod(shape[1:]) for shape in shapes)
            arrays[role] = LazyArray(shape, np.dtype(np.float32), partial(_side_by_side, container, members))
    return replace(container, arrays=arrays, observation_keys=tuple(parts))


def _side_by_side(container: Container, keys: list[str]) -> np.ndarray:
    parts = [part.reshape(len(part), math.prod(part.shape[1:])) for part in map(container.read, keys)]
    with np.errstate(over="ignore"):
        return np.concatenate(parts, axis=1, dtype=np.float32)


def _joined(path: Path, episodes: Iterable[tuple[str, Container]], attributes: Mapping[str, Any]) -> Container:
    """Episodes back to back. Arrays that can't be joined stay as empty stubs, so that the reader names them."""
    pieces: dict[str, list[np.ndarray]] = defaultdict(list)
    stubs: dict[str, Stored] = {}
    lengths: list[int] = []
    size, observation_keys = 0, None
    for name, episode in episodes:
        episode = _gathered(episode)
        place = f"{name} in {path}"
        arrays = _episode_arrays(episode, place)
        keys = find_keys(arrays)
        steps = len(arrays[keys["actions"]])
        if not steps:
            continue
        layout = episode.observation_keys, {key: arrays[key].shape[1:] for key in keys.values()}
        if not lengths:
            observation_keys, first = episode.observation_keys, layout
        elif layout != first:
            raise BgtoolError(f"{place} has other keys or widths than the first episode. Store all episodes alike.")
        for key in episode.arrays.keys() - arrays.keys():
            stubs[key] = np.empty((0, *episode.arrays[key].shape[1:]), episode.arrays[key].dtype)
        for key, values in arrays.items():
            pieces[key].append(values)
            size += values.nbytes
        check_size(path, size)
        lengths.append(steps)
    if not lengths:
        raise BgtoolError(f"{path} is empty: its episodes have 0 rows. Collect or download the data again.")
    for key, parts in pieces.items():
        is_whole = (
            len(parts) == len(lengths) and len({(part.shape[1:], part.dtype.kind in "biuf") for part in parts}) == 1
        )
        stubs[key] = np.concatenate(parts) if is_whole else np.empty(0)
        parts.clear()
    return Container(path, stubs, attributes, observation_keys=observation_keys or (), ends=np.cumsum(lengths) - 1)


def _episode_arrays(episode: Container, place: str) -> dict[str, np.ndarray]:
    """The episode's arrays with one row for each action. One more observation is the last step's successor."""
    keys = find_keys(episode.arrays)
    if missing := [f"'{role}'" for role in ("observations", "actions") if role not in keys]:
        raise BgtoolError(
            f"{place} has no {' or '.join(missing)} array of vectors (its keys: "
            f"{', '.join(sorted(episode.arrays)[:12])}). Store both for every episode, with images encoded as vectors."
        )
    steps = (episode.arrays[keys["actions"]].shape or (1,))[0]
    arrays = {}
    for key, array in episode.arrays.items():
        fits = array.shape[:1] in ((steps,), (steps + 1,))
        if key in keys.values():
            episode.refuse_pickled(key)
            if not fits or (array.shape[0] > steps and key != keys["observations"]):
                raise BgtoolError(
                    f"The arrays of {place} have unequal lengths: '{key}' has shape {array.shape} for {steps:,} "
                    "actions. Give every array one row a step."
                )
            if is_image(key, array):
                raise BgtoolError(f"'{key}' of {place} holds images, and bgtool models vectors. Encode them first.")
        elif not fits or is_image(key, array) or not is_plain(array.dtype):
            continue
        values = episode.read(key)
        arrays[key] = values[:steps]
        if key == keys["observations"] and len(values) > steps and "next_observations" not in keys:
            arrays["next_observations"] = values[1:]
    return arrays
