"""How far a window may run from each row, and the returns that follow it."""

from collections.abc import Iterator

import numpy as np

LONGEST_WINDOW = np.iinfo(np.int16).max
ROWS_AT_ONCE = 1 << 20  # Bounds the float64 and int64 temporaries.


def _spans(ends: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Groups of whole pieces, as the first row and the pieces' ends counted from it."""
    start = 0
    for group in np.split(ends, np.flatnonzero(np.diff(ends // ROWS_AT_ONCE)) + 1):
        yield start, group - start
        start = group[-1]


def steps_around(continues: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the number of rows before it and after it in its unbroken run."""
    behind, ahead = np.empty((2, len(continues)), np.int16)
    for start, ends in _spans(np.flatnonzero(~continues) + 1):
        lengths, rows = np.diff(ends, prepend=0), np.arange(ends[-1])
        behind[start : start + ends[-1]] = np.minimum(rows - np.repeat(ends - lengths, lengths), LONGEST_WINDOW)
        ahead[start : start + ends[-1]] = np.minimum(np.repeat(ends, lengths) - rows - 1, LONGEST_WINDOW)
    return behind, ahead


def returns_to_go(rewards: np.ndarray, episode_ends: np.ndarray, gamma: float = 1.0) -> np.ndarray:
    """The discounted sum of each row's reward and those after it in its episode."""
    from scipy.signal import lfilter

    returns = np.empty(len(rewards), np.float32)
    for start, ends in _spans(episode_ends):
        backwards = rewards[start : start + ends[-1]][::-1].astype(np.float64)
        onward = np.append(lfilter([1.0], [1.0, -gamma], backwards)[::-1], 0.0)
        own_end = np.repeat(ends, np.diff(ends, prepend=0))
        returns[start : start + ends[-1]] = onward[:-1] - gamma ** (own_end - np.arange(ends[-1])) * onward[own_end]
    return returns
