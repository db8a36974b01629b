"""Present a Minari dataset as flat arrays, without creating its environment or importing what it names."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bgtool.config import LONGEST_EPISODE
from bgtool.data.containers import DAMAGE, Container, LazyArray, open_hdf5
from bgtool.data.limits import check_size
from bgtool.data.nested import leaves
from bgtool.data.provenance import ATTRIBUTE, FORMAT_VERSION
from bgtool.errors import BgtoolError

MINARI_ID = re.compile(r"(?:[-\w]+/)*[-\w]+-v\d+")
MAIN_FILE = "main_data.hdf5"
METADATA_FILE = "metadata.json"
# What it takes to score a policy for this data, or to describe an export of it.
PASSED_ON = ("env_spec", "eval_env_spec", "ref_min_score", "ref_max_score", "requirements")


def local_folder(dataset_id: str) -> Path:
    from minari.storage.datasets_root_dir import get_dataset_path

    return get_dataset_path(dataset_id)


def dataset_folder(path: Path) -> Path | None:
    """The Minari folder that `path` names: the folder itself, its `data` folder or the main file in that."""
    inner = path.parent if path.name == MAIN_FILE else path
    if (inner / "data" / METADATA_FILE).is_file():
        return inner
    if inner.absolute().name == "data" and (inner / METADATA_FILE).is_file():
        return inner.absolute().parent
    return None


def _flatten(observations: Any, keys: Sequence[str]) -> np.ndarray:
    """Join a batch of dict observations into float32 rows, in the order of `keys`."""
    arrays = leaves(observations)
    parts = [np.reshape(arrays[key], (len(arrays[key]), -1)) for key in keys or [""]]
    with np.errstate(over="ignore"):
        return np.concatenate(parts, axis=1, dtype=np.float32)


def open_minari(folder: Path) -> Container:
    try:
        return _read(folder)
    except ImportError as error:  # The arrow and parquet formats need an extra.
        raise BgtoolError(f"{folder} can't be read: {error}") from error
    except (*DAMAGE, AssertionError, AttributeError, IndexError, NotImplementedError) as error:
        raise BgtoolError(
            f"{folder} is not a whole Minari dataset ({type(error).__name__}: {error}). Download or create it again."
        ) from error


def _read(folder: Path) -> Container:
    from minari.dataset.minari_storage import MinariStorage

    metadata = MinariStorage.read_raw_metadata(folder / "data")
    # Minari would make the environment to learn a missing space, and so import whatever the metadata names.
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise BgtoolError(
            f"{folder} doesn't store its observation and action spaces, and finding them would run code that it names. "
            "If you trust it, load it with minari and save it again with minari.create_dataset_from_buffers."
        )
    if metadata["data_format"] == "hdf5":
        with open_hdf5(folder / "data" / MAIN_FILE):
            pass  # Opening checks the file's links, filters and size before Minari reads it.
    storage = MinariStorage.read(folder / "data")
    keys, width = _observation_layout(folder, storage.observation_space)
    _check_action_space(folder, storage.action_space)
    check_size(folder, 4 * int(metadata["total_steps"]) * (2 * width + math.prod(storage.action_space.shape or ())))
    if not metadata["total_episodes"]:
        raise BgtoolError(f"{folder} is empty: it has 0 episodes. Collect or download the data again.")
    arrays = _join_episodes(folder, storage.get_episodes(range(metadata["total_episodes"])), keys)
    return Container(folder, arrays, {ATTRIBUTE: json.dumps(_provenance(folder, metadata, keys))}, is_minari=True)


def _observation_layout(folder: Path, space: Any) -> tuple[list[str], int]:
    from minari.dataset.minari_storage import is_image_space

    spaces = leaves(space)
    for key, leaf in spaces.items():
        if leaf.shape is None or len(leaf.shape) > 2 or is_image_space(leaf):
            raise BgtoolError(
                f"'{f'observations/{key}'.rstrip('/')}' in {folder} holds images or text, and bgtool models vectors. "
                "Encode them as state vectors first."
            )
    return sorted(filter(None, spaces)), sum(math.prod(leaf.shape) for leaf in spaces.values())


def _check_action_space(folder: Path, space: Any) -> None:
    from gymnasium.spaces import Box

    if not isinstance(space, Box):
        raise BgtoolError(
            f"'actions' in {folder} has a {type(space).__name__} space, and bgtool generates continuous actions only, "
            "not discrete or nested ones. Store them as one Box of floats."
        )


def _join_episodes(folder: Path, episodes: Any, keys: list[str]) -> dict[str, LazyArray]:
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    has_final_observations = False
    for episode in episodes:
        steps, observations = len(episode["rewards"]), _flatten(episode["observations"], keys)
        columns = {key: np.asarray(episode[key]) for key in ("actions", "rewards", "terminations", "truncations")}
        for key, values in {"observations": observations, **columns}.items():
            if len(values) != steps and (key, len(values)) != ("observations", steps + 1):
                raise BgtoolError(
                    f"Episode {episode['id']} of {folder} has unequal lengths: {len(values):,} '{key}' for {steps:,} "
                    "rewards. Download or create the dataset again."
                )
        if not steps:
            continue
        if not columns["terminations"][-1]:
            columns["truncations"] = np.append(columns["truncations"][:-1], True)
        columns["observations"] = observations[:steps]
        if len(observations) > steps:
            has_final_observations = True
            columns["next_observations"] = observations[1:]
        else:
            columns["next_observations"] = np.concatenate([observations[1:], observations[-1:]])
        for key, values in leaves(episode["infos"] or {}, "infos").items():
            if np.shape(values)[:1] in ((steps,), (steps + 1,)):
                columns[key] = np.asarray(values)[:steps]
        for key, values in columns.items():
            parts[key].append(values)
    if not has_final_observations:
        parts.pop("next_observations", None)
    return {key: _lazily_joined(key, pieces) for key, pieces in parts.items()}


def _lazily_joined(key: str, pieces: list[np.ndarray]) -> LazyArray:
    if key.startswith("infos/") and len({(piece.shape[1:], piece.dtype.kind in "biuf") for piece in pieces}) > 1:
        pieces = [np.empty(0)]  # With no rows, the reader names it as left out.
    dtype = np.result_type(*{piece.dtype for piece in pieces})
    return LazyArray((sum(map(len, pieces)), *pieces[0].shape[1:]), dtype, partial(np.concatenate, pieces))


def _provenance(folder: Path, metadata: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """The same record that bgtool's own files carry. An export from bgtool brings its own."""
    spec = json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}")
    # An env that collects one long run has a limit such as 1e6, which stands for none.
    limit = spec.get("max_episode_steps") or 0
    limit = int(limit) if 1 <= limit <= LONGEST_EPISODE else None
    found = {"env": spec.get("id"), "episode_limit": limit, "observation_keys": keys}
    source = {"folder": str(folder.resolve()), "id": metadata.get("dataset_id")}
    source |= {key: metadata[key] for key in PASSED_ON if metadata.get(key) is not None}
    return {"format_version": FORMAT_VERSION, **found, "minari": source, **metadata.get(ATTRIBUTE, {})}
