"""Rows that hold the action and reward which led to their state, as ExORL's and Dreamer's do."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bgtool.data.columns import Columns
from bgtool.data.jumps import sample_steps
from bgtool.data.split import Split, same_rows
from bgtool.errors import BgtoolError

_SAMPLE_STEPS = 10_000
_STEPS_PER_INPUT = 5
_NOTICEABLE, _LARGE = 0.05, 0.2
_CLEAR_RATIO = 2.5


class _Gains(NamedTuple):
    """Each is the log of the factor by which an input cuts a linear model's error, in the column that it helps most."""

    own: float = 0.0  # a row's action, for the step out of that row
    following: float = 0.0  # the following row's action, for the same step
    # The state before, for a row's action. A policy that reacts to noise also ties the following action to the step,
    # but that action is then explained by its own state alone.
    earlier_state: float = 0.0


def aligned(columns: Columns, split: Split, asked: str | None) -> Columns:
    """The columns with each action beside the state that it was taken in. Unchanged ones are the same object."""
    if asked == "aligned":
        return columns
    idle = same_rows(columns.actions, np.broadcast_to(np.float32(0), columns.actions.shape))
    starts = _starts(columns, split, idle)
    reason = "as asked" if asked else _reason_to_shift(columns, split, starts, idle)
    return columns if reason is None else _shifted(columns, starts, reason)


def _starts(columns: Columns, split: Split, idle: np.ndarray) -> np.ndarray:
    """The rows that no recorded action led to."""
    after_flag = np.append(True, (columns.terminals | columns.timeouts)[:-1])
    starts = after_flag & idle
    starts[split.resets] = True
    return starts | split.repeats


def _reason_to_shift(columns: Columns, split: Split, starts: np.ndarray, idle: np.ndarray) -> str | None:
    """Why the actions are surely a row late. Where they only may be, this adds a problem instead."""
    # Teleoperated episodes also begin at rest, but for more than one row.
    padded = not starts.all() and idle[starts].mean() > 0.9 and idle[1:][starts[:-1]].mean() < 0.1
    gains = _gains(columns, split.continues[:-1] & ~starts[:-1] & ~starts[1:])
    leans_late = gains.following > max(gains.own, _NOTICEABLE)
    padding = "episodes begin with an action of zeros"
    fit = "each step is explained better by the following row's action than by its own row's"
    if padded and leans_late:
        return f"since {padding} and {fit}"
    if gains.following > max(_CLEAR_RATIO * gains.own, _LARGE) and gains.earlier_state > 2 * _NOTICEABLE:
        return f"since {fit}"
    unrefuted = padded and gains.own <= max(_CLEAR_RATIO * gains.following, _NOTICEABLE)
    if unrefuted or (leans_late and gains.earlier_state > _NOTICEABLE):
        columns.problems.append(
            f"Actions may be a row late: {padding if padded else fit}. They were read as they stand. If a row holds "
            "the action and reward that led to its state, pass --alignment late; if not, --alignment aligned."
        )
    return None


def _gains(columns: Columns, usable: np.ndarray) -> _Gains:
    observations, actions = columns.observations, columns.actions
    width = 2 * (observations.shape[1] + actions.shape[1])
    steps = sample_steps(usable, width, np.random.default_rng(0), _SAMPLE_STEPS)
    if len(steps) < _STEPS_PER_INPUT * width:
        return _Gains()
    before, after = observations[steps].astype(np.float64), observations[steps + 1]
    state, successor, change, own, following = map(
        _standardised, (before, after, after - before, actions[steps], actions[steps + 1])
    )
    with_both = _error(change, state, own, following)
    ratios = (
        _error(change, state, following) / with_both,
        _error(change, state, own) / with_both,
        _error(following, successor) / _error(following, successor, change),
    )
    return _Gains(*(float(np.log(ratio.max())) for ratio in ratios))


def _standardised(values: np.ndarray) -> np.ndarray:
    values = np.clip(values, *np.quantile(values, [0.001, 0.999], axis=0, method="nearest"), dtype=np.float64)
    deviation = values.std(0)
    return (values - values.mean(0)) / np.where(deviation > 0, deviation, 1)


def _error(targets: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
    """Each column's mean absolute error under least squares, with a floor so that rounding counts for nothing."""
    joined = np.hstack(inputs)
    weights = np.linalg.solve(joined.T @ joined + 1e-6 * len(joined) * np.eye(joined.shape[1]), joined.T @ targets)
    return np.abs(targets - joined @ weights).mean(0) + 1e-3


def _shifted(columns: Columns, starts: np.ndarray, reason: str) -> Columns:
    rows = np.flatnonzero(~starts[1:])
    if not len(rows):
        raise BgtoolError("No row leads on to another, so late actions can't be shifted. Leave out --alignment.")
    terminals, timeouts = columns.terminals[rows + 1], columns.timeouts[rows + 1]
    timeouts[-1] = not terminals[-1]
    note = (
        f"Actions, rewards and flags were a row late, {reason}, and were shifted into line. Each episode's last state "
        f"is now its last step's next observation, which leaves {len(rows):,} of {len(starts):,} rows."
    )
    return replace(
        columns,
        observations=columns.observations[rows],
        next_observations=columns.observations[rows + 1],
        actions=columns.actions[rows + 1],
        rewards=columns.rewards[rows + 1],
        terminals=terminals,
        timeouts=timeouts,
        stored_rows=rows,
        notes=[*columns.notes, note],
    )
