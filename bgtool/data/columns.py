"""Find a container's arrays under their various spellings, check them and give them one type and shape."""

import math
from dataclasses import dataclass, field

import numpy as np

from bgtool.data.containers import Container
from bgtool.data.keys import POSSIBLE_FLAGS, find_keys
from bgtool.data.limits import MAX_COLUMNS, row_blocks
from bgtool.errors import BgtoolError

_MATRICES = ("observations", "actions", "next_observations")
_FLAGS = ("terminals", "timeouts", "dones", "episode_ends", "episode_starts")
_MOST_DISCRETE_ACTIONS = 64


@dataclass
class Columns:
    """The arrays of a Dataset that come from its source."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminals: np.ndarray
    timeouts: np.ndarray
    next_observations: np.ndarray | None
    keys: tuple[str, ...] = ()  # those of the source's that were read
    marks_limits: bool = True  # whether its keys can tell a time limit from a true end
    stored_rows: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_columns(container: Container, needs_rewards: bool = True, literal: bool = False) -> Columns:
    """With `literal`, keys such as `masks` don't change what the flags mean."""
    keys = _required_keys(container, needs_rewards)
    shapes = {role: _shape(container, key, role in _MATRICES) for role, key in keys.items()}
    _check_shapes(container, keys, shapes)
    values = {
        role: read_flags(container, key) if role in _FLAGS else _read_floats(container, key, shapes[role])
        for role, key in keys.items()
    }
    _check_continuous(container, keys["actions"], values["actions"])
    values.setdefault("rewards", np.zeros(len(values["actions"]), np.float32))
    flag_keys = {role: keys[role] for role in _FLAGS if role in keys}
    if not literal:
        flag_keys |= _add_possible_flags(container, values)

    terminals, timeouts = _end_flags(values)
    if container.ends is not None:
        timeouts[container.ends] |= ~terminals[container.ends]
    kinds = flag_keys.keys() - {"valids"}
    columns = Columns(
        values["observations"],
        values["actions"],
        values["rewards"],
        terminals,
        timeouts,
        values.get("next_observations"),
        keys=(*keys.values(), *flag_keys.values()),
        marks_limits=bool(kinds & {"timeouts", "episode_ends", "episode_starts"}) or len(kinds) > 1,
    )
    if flag_keys:
        columns.notes.append(f"Episode ends were read from {' and '.join(map(repr, flag_keys.values()))}.")
    if "masks" in flag_keys:
        columns.notes.append(f"Terminals are where '{flag_keys['masks']}' is 0, and every other end is a timeout.")
    if both := np.count_nonzero(terminals & timeouts):
        columns.notes.append(f"{both:,} rows have both flags and count as terminals.")
        timeouts &= ~terminals
    if not (terminals[-1] or timeouts[-1]):
        columns.notes.append("The last row has no flag and counts as a timeout.")
        timeouts[-1] = True
    return columns


def _required_keys(container: Container, needs_rewards: bool) -> dict[str, str]:
    keys, listed = find_keys(container.arrays), ", ".join(sorted(container.arrays)[:12]) or "none"
    if missing := [f"'{role}'" for role in ("observations", "actions") if role not in keys]:
        raise BgtoolError(
            f"{container.path} has no {' or '.join(missing)} array (its keys: {listed}). Store observations, actions, "
            "rewards, terminals and timeouts as flat arrays with one row a step. For Minari data, give the folder."
        )
    if not needs_rewards:
        keys.pop("rewards", None)
    elif "rewards" not in keys:
        raise BgtoolError(
            f"{container.path} has no 'rewards' array (its keys: {listed}). Write rewards from a function of yours "
            "with `bgtool relabel DATA --reward module:function --out FILE`, and use that file."
        )
    return keys


def _add_possible_flags(container: Container, values: dict[str, np.ndarray]) -> dict[str, str]:
    """Add to `values` the flags that go by ambiguous names, and give their keys."""
    rows, found = len(values["rewards"]), {}
    for role, key in find_keys(container.arrays, POSSIBLE_FLAGS).items():
        array = container.arrays[key]
        if array.dtype.kind not in "biuf" or array.shape[:1] != (rows,) or math.prod(array.shape) != rows:
            continue
        if role == "discounts" and ("terminals" in values or "masks" in values):
            continue
        stored = container.read(key).reshape(rows)
        flags = stored != 0
        if (stored[flags] == 1).all() and (
            role != "valids" or ("terminals" in values and values["terminals"][~flags].all())
        ):
            values["masks" if role == "discounts" else role], found[role] = flags, key
    return found


def _shape(container: Container, key: str, is_matrix: bool) -> tuple[int, ...]:
    """The shape that an array has once its axes of length 1 are dropped."""
    array, name = container.arrays[key], f"'{key}' in {container.path}"
    container.refuse_pickled(key)
    if array.dtype.kind not in "biuf" or not array.shape:
        raise BgtoolError(f"{name} holds {array.dtype} of shape {array.shape}. Store numbers, one row a step.")
    wide_axes, size = sum(length != 1 for length in array.shape[1:]), math.prod(array.shape)
    if not is_matrix:
        if sum(length != 1 for length in array.shape) > 1:
            raise BgtoolError(f"{name} has shape {array.shape}. Store one value a step.")
        return (size,)
    width = math.prod(array.shape[1:])
    if wide_axes > 1 or not 1 <= width <= MAX_COLUMNS:
        raise BgtoolError(
            f"{name} has shape {array.shape}. bgtool models vectors of 1 to {MAX_COLUMNS:,} values a step, not images "
            "or batches. Encode images as state vectors, and store episodes back to back."
        )
    return array.shape[0], width


def _check_shapes(container: Container, keys: dict[str, str], shapes: dict[str, tuple[int, ...]]) -> None:
    expected = shapes["observations"]
    for role, shape in shapes.items():
        if shape[0] != expected[0]:
            raise BgtoolError(
                f"The arrays in {container.path} have unequal lengths: '{keys[role]}' has {shape[0]:,} rows and "
                f"'{keys['observations']}' has {expected[0]:,}. Give every array one row a step."
            )
    if expected[0] == 0:
        raise BgtoolError(f"{container.path} is empty: its arrays have 0 rows. Collect or download the data again.")
    if shapes.get("next_observations", expected) != expected:
        raise BgtoolError(
            f"'{keys['next_observations']}' in {container.path} has {shapes['next_observations'][1]} columns and "
            f"'{keys['observations']}' has {expected[1]}. Make them agree, or leave the first out."
        )


def _read_floats(container: Container, key: str, shape: tuple[int, ...]) -> np.ndarray:
    values = np.empty(container.arrays[key].shape, np.float32)
    finite = True
    for rows in row_blocks(values.shape):
        with np.errstate(over="ignore", invalid="ignore"):
            values[rows] = container.read(key, rows)
        finite &= bool(np.isfinite(values[rows]).all())
    values = values.reshape(shape)
    if not finite:
        raise _bad_values(container, key, ~np.isfinite(values), "NaN or infinite values (as float32)")
    return values


def read_flags(container: Container, key: str) -> np.ndarray:
    flags = np.empty(container.arrays[key].shape, bool)
    bad = np.zeros_like(flags)
    for rows in row_blocks(flags.shape):
        stored = container.read(key, rows)
        flags[rows] = stored != 0
        if stored.dtype != bool:
            bad[rows] = flags[rows] & (stored != 1)
    if bad.any():
        raise _bad_values(container, key, bad.reshape(-1), "values that are neither 0 nor 1")
    return flags.reshape(-1)


def _bad_values(container: Container, key: str, bad: np.ndarray, what: str) -> BgtoolError:
    first_row = np.unravel_index(bad.argmax(), bad.shape)[0]
    return BgtoolError(
        f"'{key}' in {container.path} has {np.count_nonzero(bad):,} {what}, the first at row {first_row}. "
        "Mend those rows or remove their episodes."
    )


def _check_continuous(container: Container, key: str, actions: np.ndarray) -> None:
    indices_as_floats = (
        actions.shape[1] == 1
        and actions.min() == 0
        and 1 <= actions.max() < _MOST_DISCRETE_ACTIONS
        and bool((actions == np.rint(actions)).all())
    )
    declared = "discrete_action" in container.arrays and bool(container.read("discrete_action").any())  # d3rlpy 1.x
    if container.arrays[key].dtype.kind != "f" or indices_as_floats or declared:
        raise BgtoolError(
            f"'{key}' in {container.path} holds discrete actions, and bgtool generates continuous ones only. "
            "If they are continuous after all, store them as floats."
        )


def _end_flags(values: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    none = np.zeros(len(values["rewards"]), bool)
    timeouts, dones = values.get("timeouts", none), values.get("dones", none)
    ends = dones | values.get("episode_ends", none) | values.get("float_ends", none)
    ends[:-1] |= values.get("episode_starts", none)[1:]
    if "terminals" in values:
        terminals = values["terminals"]
    elif (timeouts & ~dones).any():
        terminals = dones
    else:  # Gym's `done` is set at the time limit too.
        terminals = dones & ~timeouts
    if "valids" in values:  # OGBench's compact form also flags the row before each last one.
        terminals = ~values["valids"]
    if "masks" in values:  # A learner bootstraps wherever they are 1, so there the task goes on.
        ends |= terminals
        terminals = ~values["masks"] & (terminals | ~timeouts)
    return terminals, timeouts | (ends & ~terminals)
