"""Recorded next observations that belong to another episode."""

from dataclasses import replace

import numpy as np

from bgtool.data.columns import Columns
from bgtool.data.jumps import FEWEST_STEPS, find_jumps, impossible_steps
from bgtool.data.split import Split, same_rows


def without_foreign_successors(columns: Columns, split: Split) -> Columns:
    """The columns with each such successor marked as unknown. Unchanged ones are the same object.

    Converters that shift observations by a row leave them, and so do envs that reset themselves.
    """
    observations, successors = columns.observations, columns.next_observations
    if successors is None:
        return columns
    flagged = columns.terminals | columns.timeouts
    ends = np.flatnonzero(flagged | np.append(split.unflagged, False))
    ends = ends[~same_rows(successors[ends], observations[ends])]
    if not len(ends):
        return columns
    foreign = np.zeros(len(ends), bool)
    impossible = impossible_steps(observations, split.continues[:-1], ends, successors[ends])
    is_following = same_rows(successors[ends], observations[(ends + 1) % len(flagged)], tolerance=1e-6)
    if is_following.any():
        jumps = np.append(find_jumps(observations, columns.terminals, columns.timeouts, split.repeats[1:]), True)
        foreign = is_following & jumps[ends]
    for kind in columns.terminals[ends], ~columns.terminals[ends]:
        # A few flagged steps count as resets for want of evidence, which is no reason to erase what was recorded.
        if np.count_nonzero(kind & is_following) < FEWEST_STEPS:
            foreign[kind] &= impossible[kind]
        # One impossible step may be a crash, but most of a kind are the recorder's doing.
        if 2 * np.count_nonzero(impossible[others := kind & ~is_following]) > np.count_nonzero(others):
            foreign |= others
    if not foreign.any():
        return columns
    rows = ends[foreign]
    successors[rows] = observations[rows]
    note = f"{len(rows):,} next observations at episode ends belong to another episode, and count as unknown."
    return replace(columns, notes=[*columns.notes, note])
