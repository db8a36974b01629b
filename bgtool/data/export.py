"""Copies of a dataset for programs that can't be given an HDF5 path."""

import pickle
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from bgtool import console
from bgtool.data.dataset import Dataset
from bgtool.data.extras import extra_blocks, open_extras
from bgtool.data.limits import gigabytes
from bgtool.data.minari_source import MINARI_ID, PASSED_ON
from bgtool.data.provenance import ATTRIBUTE, FORMAT_VERSION, PROVENANCE_KEYS
from bgtool.data.sink import create_arrays, write_npz, writing
from bgtool.data.transitions import transitions
from bgtool.data.write import d4rl_columns, describe, write_copy
from bgtool.errors import BgtoolError
from bgtool.files import ARRAY_SUFFIXES, HDF5_SUFFIXES, PICKLE_SUFFIXES, check_output, check_suffix

Format = Literal["d4rl-dir", "dt-pickle", "minari", "transitions"]
_MINARI_BYTES_PER_ARRAY = 4096  # HDF5's index for each of an episode's arrays


def export_path(to: Format, out: Path, stock_name: str | None) -> Path:
    """The file or folder that an export creates or replaces, which is the one to check before overwriting."""
    if to not in get_args(Format):
        raise BgtoolError(f"There is no export format '{to}'. Choose one of {', '.join(get_args(Format))}.")
    if to != "d4rl-dir":
        return out
    if stock_name is None:
        raise BgtoolError(
            "d4rl finds a file by its task's name, and this dataset's task is unknown. Name it with --env."
        )
    return out / stock_name


def export_dataset(
    dataset: Dataset, to: Format, out: Path, stock_name: str | None, minari_env: dict[str, Any] | None = None
) -> Path:
    """Write the export and return the path that its consumer opens. `minari_env` overrides that metadata's keys."""
    path = export_path(to, Path(out), stock_name)
    check_output(path, True, dataset.path)
    check_suffix(out, {"dt-pickle": PICKLE_SUFFIXES, "transitions": ARRAY_SUFFIXES}.get(to, ()))
    if path.is_dir() and to != "minari" and not any(path.iterdir()):
        raise BgtoolError(f"{path} is a folder. Name a file.")
    if path.is_dir() and any(path.iterdir()) and not (to == "minari" and (path / "data" / "metadata.json").is_file()):
        raise BgtoolError(
            f"{path} is a folder with other files in it, which the export would replace. Name a new path."
        )
    if to == "minari":
        _write_minari(path, dataset, minari_env or {})
    else:
        {"d4rl-dir": write_copy, "dt-pickle": _write_pickle, "transitions": _write_transitions}[to](path, dataset)
    return path


def _write_transitions(path: Path, dataset: Dataset) -> None:
    arrays = transitions(dataset)
    if path.suffix.lower() in HDF5_SUFFIXES:
        with create_arrays(path, len(arrays["rewards"])) as sink:
            sink.append(arrays)
    else:
        write_npz(path, arrays)
    console.note(f"{len(arrays['rewards']):,} of {len(dataset):,} rows are unique transitions with a known outcome.")


def _episode_rows(dataset: Dataset) -> Iterator[slice]:
    ends = dataset.episode_ends.tolist()
    return map(slice, [0, *ends[:-1]], ends)


class _PortablePickler(pickle.Pickler):
    """Writes arrays that numpy 1 can load: its own pickles name modules that only numpy 2 has."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        return NotImplemented


def _write_pickle(path: Path, dataset: Dataset) -> None:
    episodes = [d4rl_columns(dataset, rows) for rows in _episode_rows(dataset)]
    with writing(path) as partial, partial.open("wb") as file:
        pickler = _PortablePickler(file, protocol=4)
        pickler.fast = True  # With no memo, each episode's bytes are freed once they are written.
        pickler.dump(episodes)


def _write_minari(path: Path, dataset: Dataset, env: dict[str, Any]) -> None:
    import minari
    from gymnasium.spaces import Box
    from minari.dataset.minari_storage import MinariStorage

    with open_extras(dataset) as source:
        keys = dataset.info_keys + (PROVENANCE_KEYS if dataset.synthetic is not None else ())
        infos = {
            key if key.removeprefix("infos/") in keys else key.removeprefix("infos/"): np.concatenate(
                [*extra_blocks(source, dataset, key)]
            )
            for key in keys
        }
    infos = {key: values for key, values in infos.items() if values.dtype.kind in "biuf"}
    name = re.sub(r"[^-\w]", "_", path.name)
    metadata = {
        "dataset_id": name if MINARI_ID.fullmatch(name) else f"{name}-v0",
        "minari_version": minari.__version__,
        ATTRIBUTE: {**describe(dataset), **dataset.provenance, "format_version": FORMAT_VERSION},
    }
    if not dataset.observation_keys:  # Otherwise the source's environment gives dicts, which this export doesn't hold.
        metadata |= {key: value for key, value in (dataset.provenance.get("minari") or {}).items() if key in PASSED_ON}
    metadata = {key: value for key, value in (metadata | env).items() if value is not None}
    observation_space = Box(-np.inf, np.inf, dataset.observations.shape[1:], np.float32)
    action_space = Box(np.minimum(dataset.actions.min(0), -1), np.maximum(dataset.actions.max(0), 1), dtype=np.float32)

    with writing(path) as partial, console.progress("Episodes", len(dataset.episode_ends)) as advance:
        _check_room(partial, dataset, infos)
        partial.mkdir()
        # Minari fails to measure a dataset that it was given by a relative path.
        storage = MinariStorage.new(partial.absolute() / "data", observation_space, action_space)
        storage.update_metadata(metadata)
        storage.update_episodes(_minari_episodes(dataset, infos, advance))


def _check_room(path: Path, dataset: Dataset, infos: dict[str, np.ndarray]) -> None:
    """Minari holds the HDF5 file itself, and HDF5 doesn't recover from a full disk, so make sure of room first."""
    arrays = [dataset.observations, dataset.actions, dataset.rewards, dataset.terminals, dataset.timeouts]
    arrays += infos.values()
    needed = sum(int(1.5 * array.nbytes) + len(dataset.episode_ends) * _MINARI_BYTES_PER_ARRAY for array in arrays)
    if needed > (free := shutil.disk_usage(path.parent).free):
        raise OSError(f"it needs up to {gigabytes(needed)} and the disk has {gigabytes(free)} free")
    with path.open("wb") as probe:  # A limit on the size of one file shows only when it is tried.
        probe.truncate(needed)
    path.unlink()


def _minari_episodes(dataset: Dataset, infos: dict[str, np.ndarray], advance: Callable[[int], None]) -> Iterator[Any]:
    from minari.data_collector import EpisodeBuffer

    for rows in _episode_rows(dataset):
        columns = d4rl_columns(dataset, rows)
        fields: dict[str, Any] = {
            "observations": np.concatenate([columns["observations"], columns["next_observations"][-1:]]),
            "actions": columns["actions"],
            "rewards": columns["rewards"],
            "terminations": columns["terminals"],
            "truncations": columns["timeouts"],
            # Minari keeps an info for each observation, the final one included.
            "infos": {key: np.concatenate([values[rows], values[rows][-1:]]) for key, values in infos.items()},
        }
        yield EpisodeBuffer(**fields)
        advance(1)
