"""The true episode ends of a file that doesn't mark its time limits."""

from dataclasses import replace

import numpy as np

from bgtool.data.columns import Columns
from bgtool.data.split import Split

_FEWEST_EPISODES = 3
_MISSED_RESETS = 0.1


def can_be_cut(columns: Columns) -> bool:
    """Whether an episode limit should end its episodes, as D4RL's loaders have it where `timeouts` is absent."""
    return not columns.timeouts[:-1].any() and not (columns.marks_limits and columns.terminals[:-1].any())


def with_true_ends(columns: Columns, split: Split, episode_limit: int | None) -> Columns:
    """The columns with a timeout wherever an episode ran out of time. Unchanged ones are the same object."""
    if columns.timeouts[:-1].any() and columns.marks_limits:
        return columns
    terminals, timeouts, notes = columns.terminals.copy(), columns.timeouts.copy(), []
    expired, length = _terminals_at_a_limit(columns, split, episode_limit)
    if len(expired) and columns.marks_limits:
        columns.problems.append(
            f"{len(expired):,} terminals come after exactly {length:,} steps, and no episode times out. They were "
            "read as true ends. If they are a time limit, store them as 'timeouts'."
        )
    elif len(expired):
        terminals[expired], timeouts[expired] = False, True
        notes.append(
            f"{len(expired):,} terminals come after exactly {length:,} steps, which no episode outlasts, so they "
            "count as timeouts. If the task really ends there, add a 'timeouts' array of zeros."
        )

    resets = np.append(split.unflagged, False)
    if episode_limit:
        due = _at_the_limit(terminals | timeouts, episode_limit)
        # Where the limit accounts for the resets, it is the surer guide: a glitch can pass for a reset.
        if 2 * np.count_nonzero(resets & due) > np.count_nonzero(resets) and columns.next_observations is None:
            resets[:] = False
        else:
            due = _at_the_limit(terminals | timeouts | resets, episode_limit)
        timeouts |= due
        if due.any():
            notes.append(f"{np.count_nonzero(due):,} timeouts were set at the limit of {episode_limit:,} steps.")
    if resets.any():
        timeouts |= resets
        notes.append(f"{np.count_nonzero(resets):,} timeouts were set at resets that had no flag.")
    if not notes:
        return columns
    return replace(columns, terminals=terminals, timeouts=timeouts, notes=columns.notes + notes)


def _terminals_at_a_limit(columns: Columns, split: Split, episode_limit: int | None) -> tuple[np.ndarray, int]:
    """The terminals that pile up at the greatest length that any episode reaches, and that length."""
    terminals = columns.terminals
    rows = np.flatnonzero(terminals & ~np.append(False, terminals[:-1]))
    if not len(rows):
        return rows, 0
    # Lengths count from resets, since a run may pass terminals on a goal. One unbroken run has only its flags.
    starts = split.resets if len(split.resets) > 1 else np.append(0, np.flatnonzero(terminals[:-1]) + 1)
    lengths = rows + 1 - starts[np.searchsorted(starts, rows, "right") - 1]
    counts = np.bincount(lengths)
    shared = np.flatnonzero((counts >= _FEWEST_EPISODES) | ((counts > 0) & (np.arange(len(counts)) == episode_limit)))
    longest = int(shared.max(initial=1))
    piled_up = longest == episode_limit or counts[longest] >= _FEWEST_EPISODES * (1 + counts[longest - 1])
    # A few runs may seem longer, where a reset landed near the last state.
    outlasting = np.count_nonzero(np.diff(starts, append=len(terminals)) > longest)
    if longest == 1 or not piled_up or outlasting > _MISSED_RESETS * counts[longest]:
        return rows[:0], longest
    rows = rows[lengths % longest == 0]
    # A true end may always take the same time, but it shows in a reward that no other step earns.
    others, rewards = columns.rewards[~terminals], columns.rewards[rows]
    paid = (rewards < others.min()) | (rewards > others.max())
    return rows[:0] if paid.mean() > 0.5 else rows[~paid], longest


def _at_the_limit(flagged: np.ndarray, limit: int) -> np.ndarray:
    """The unflagged rows on which a step counter, restarted by each flag and by itself, reaches the limit."""
    ends = np.flatnonzero(flagged) + 1
    lengths = np.diff(ends, prepend=0)
    steps = np.arange(1, len(flagged) + 1) - np.repeat(ends - lengths, lengths)
    return (steps % limit == 0) & ~flagged
