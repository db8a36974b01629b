"""How far a window may run from each row, and the returns that follow it."""

from collections.abc import Iterator

import numpy as np

LONGEST_WINDOW = np.iinfo(np.int16).max
ROWS_AT_ONCE = 1 << 16  # The float64 and int64 temporaries stay in cache.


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
    from scipy.linalg.blas import dtbsv

    returns = np.empty(len(rewards), np.float32)
    for start, ends in _spans(episode_ends):
        # G[t] - γ G[t + 1] = r[t] is a triangular system of two bands, cut at each episode's end.
        bands, rows = np.full((2, ends[-1]), -gamma, order="F"), slice(start, start + ends[-1])
        bands[0, ends[:-1]] = 0
        returns[rows] = dtbsv(1, bands, rewards[rows].astype(np.float64), diag=1, overwrite_x=1)
    return returns
