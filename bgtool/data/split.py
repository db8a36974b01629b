"""Work out where the state runs on from one row to the next, whatever the flags say."""

from dataclasses import dataclass

import numpy as np

from bgtool.data.columns import Columns
from bgtool.data.jumps import find_jumps
from bgtool.data.limits import row_blocks


@dataclass(frozen=True)
class Split:
    """See the fields of the same names in Dataset."""

    continues: np.ndarray
    modelled: np.ndarray
    resets: np.ndarray
    notes: list[str]
    problems: list[str]


def split_rows(columns: Columns) -> Split:
    """The masks here have N - 1 entries, one for each step from a row to the next."""
    observations, terminals, timeouts = columns.observations, columns.terminals, columns.timeouts
    flagged = (terminals | timeouts)[:-1]
    onto_repeat = _stale_repeats(observations, flagged)
    # The simulator moved on while the row stood still, so the step out of a repeat spans two of its steps.
    off_repeat = np.append(False, onto_repeat)[:-1] & ~flagged
    stale = onto_repeat | off_repeat

    notes = []
    jumps = _recorded_jumps(columns, flagged, stale)
    if jumps is None:
        jumps = find_jumps(observations, terminals, timeouts, stale)
        notes.append("Resets were inferred from the size of the steps between observations.")
    else:
        notes.append("Resets were found by comparing each next observation with the following row.")
    terminal_repeats = terminals[:-1] & terminals[1:] & ~jumps

    counts = {
        "timeouts have no reset: the state runs on, and windows may cross them": timeouts[:-1] & ~jumps & ~stale,
        "terminals repeat the one before with no reset; each run counts as one arrival": terminal_repeats,
        "rows after a flag repeat its observation; the steps into and out of them are not learned": onto_repeat,
    }
    notes += [f"{np.count_nonzero(mask):,} {what}." for what, mask in counts.items() if mask.any()]
    problems = []
    if (unflagged := jumps & ~flagged).any():
        problems.append(
            f"{np.count_nonzero(unflagged):,} resets have no flag, the first after row {unflagged.argmax()}. "
            "No window crosses them, but other loaders will join those episodes."
        )
    return Split(
        continues=np.append(~(jumps | stale | terminals[:-1]), False),
        modelled=np.append(True, ~(onto_repeat | terminal_repeats)),
        resets=np.flatnonzero(np.append(True, jumps)),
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


def _recorded_jumps(columns: Columns, flagged: np.ndarray, stale: np.ndarray) -> np.ndarray | None:
    """The resets that next_observations show, or None if they may be just the observations shifted by a row."""
    if columns.next_observations is None:
        return None
    successors = columns.next_observations[:-1]
    jumps = ~same_rows(successors, columns.observations[1:], tolerance=1e-6) & ~stale
    unknown = jumps & flagged & same_rows(successors, columns.observations[:-1])
    if not (jumps & ~unknown).any():
        return None
    if unknown.any():
        jumps[unknown] = find_jumps(columns.observations, columns.terminals, columns.timeouts, stale)[unknown]
    return jumps
