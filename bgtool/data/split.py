"""Work out where the state runs on from one row to the next, whatever the flags say."""

from dataclasses import dataclass

import numpy as np

from bgtool.data.columns import Columns
from bgtool.data.jumps import FEWEST_STEPS, find_jumps, sample_steps
from bgtool.data.limits import row_blocks


@dataclass(frozen=True)
class Split:
    """See the fields of the same names in Dataset."""

    continues: np.ndarray
    modelled: np.ndarray
    resets: np.ndarray
    unflagged: np.ndarray  # bool (N - 1,): the steps that are resets and have no flag
    repeats: np.ndarray  # bool (N,): the rows that only repeat the observation of a flagged row before them
    notes: list[str]
    problems: list[str]


def split_rows(columns: Columns, first_rules: bool = False) -> Split:
    """The masks here have N - 1 entries, one for each step from a row to the next.

    `first_rules` are those that early runs hashed, which took some collisions and falls for resets.
    """
    observations, terminals, timeouts = columns.observations, columns.terminals, columns.timeouts
    flagged = (terminals | timeouts)[:-1]
    onto_repeat = _stale_repeats(observations, flagged)
    # The simulator moved on while the row stood still, so the step out of a repeat spans two of its steps.
    off_repeat = np.append(False, onto_repeat)[:-1] & ~flagged
    stale = onto_repeat | off_repeat

    notes = []
    jumps = _recorded_jumps(columns, flagged, stale, first_rules)
    if jumps is None:
        jumps = find_jumps(observations, terminals, timeouts, stale, first_rules)
        notes.append("Resets were inferred from the size of the steps between observations.")
    else:
        notes.append("Resets were found by comparing each next observation with the following row.")
    terminal_repeats = terminals[:-1] & terminals[1:] & ~jumps
    unflagged = jumps & ~flagged
    late_goals = np.zeros_like(jumps) if first_rules else _late_goals(observations, flagged, jumps | stale)

    counts = {
        "timeouts have no reset: the state runs on, and windows may cross them": timeouts[:-1] & ~jumps & ~stale,
        "terminals repeat the one before with no reset; each run counts as one arrival": terminal_repeats,
        "rows after a flag repeat its observation; the steps into and out of them are not learned": onto_repeat,
        "rows after a flag still show the last episode's goal; the steps out of them are not learned": late_goals,
    }
    notes += [f"{np.count_nonzero(mask):,} {what}." for what, mask in counts.items() if mask.any()]
    problems = []
    if unflagged.any():
        problems.append(
            f"{np.count_nonzero(unflagged):,} resets have no flag, the first after row {unflagged.argmax()}. "
            "No window crosses them, but other loaders will join those episodes."
        )
    return Split(
        continues=np.append(~(jumps | late_goals | stale | terminals[:-1]), False),
        modelled=np.append(True, ~(onto_repeat | terminal_repeats)) & np.append(~late_goals, True),
        resets=np.flatnonzero(np.append(True, jumps)),
        unflagged=unflagged,
        repeats=np.append(False, onto_repeat),
        notes=notes,
        problems=problems,
    )


def same_rows(first: np.ndarray, second: np.ndarray, tolerance: float = 0.0) -> np.ndarray:
    same = np.ones(len(first), bool)
    for rows in row_blocks(first.shape):
        # The first column settles most unequal rows, and a whole comparison most blocks of equal ones.
        if tolerance == 0 and not (first[rows, 0] == second[rows, 0]).any():
            same[rows] = False
        elif not (equal := first[rows] == second[rows]).all():
            same[rows] = equal.all(1)
    if tolerance:
        unequal = np.flatnonzero(~same)
        for block in row_blocks((len(unequal), first.shape[1])):
            picked = unequal[block]
            same[picked] = np.isclose(first[picked], second[picked], rtol=tolerance, atol=0).all(1)
    return same


def _stale_repeats(observations: np.ndarray, flagged: np.ndarray) -> np.ndarray:
    """Steps from a flag to a copy of its observation, unless the state stands still about as often elsewhere."""
    still = same_rows(observations[:-1], observations[1:])
    repeats = still & flagged
    if repeats.any() and (flagged.all() or still[flagged].mean() <= 4 * still[~flagged].mean()):
        repeats[:] = False
    return repeats


def _late_goals(observations: np.ndarray, flagged: np.ndarray, broken: np.ndarray) -> np.ndarray:
    """First steps on which a column changes that changes on no other step, like a goal that is redrawn on arrival."""
    first = np.append(False, flagged & ~broken)[:-1] & ~broken
    steps = np.flatnonzero(first)
    if len(steps) < FEWEST_STEPS:
        return np.zeros_like(first)
    others = sample_steps(~(first | flagged | broken), observations.shape[1], np.random.default_rng(0))
    changes = observations[steps] != observations[steps + 1]
    goals = (changes.mean(0) > 0.5) & (observations[others] == observations[others + 1]).all(0)
    first[steps] = changes[:, goals].any(1)
    return first


def _recorded_jumps(columns: Columns, flagged: np.ndarray, stale: np.ndarray, first_rules: bool) -> np.ndarray | None:
    """The resets that next_observations show, or None if they may be just the observations shifted by a row."""
    if columns.next_observations is None:
        return None
    successors = columns.next_observations[:-1]
    jumps = ~same_rows(successors, columns.observations[1:], tolerance=1e-6) & ~stale
    unknown = jumps & flagged & same_rows(successors, columns.observations[:-1])
    if not (jumps & ~unknown).any():
        return None
    if unknown.any():
        inferred = find_jumps(columns.observations, columns.terminals, columns.timeouts, stale, first_rules)
        jumps[unknown] = inferred[unknown]
    return jumps
