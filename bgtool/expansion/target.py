"""The target return and return scale that a file recommends."""

import numpy as np

from bgtool.data.dataset import Dataset, Episodes
from bgtool.expansion.returns import whole_returns

TARGET_QUANTILE = 0.9
HARDEST_STARTS = 0.1
SLACK, FEW_ARRIVALS = 1.3, 0.5
LOOKS_RECORDED = 0.1  # A target within this share of the cut-off recordings' return asks for one of them.


def recommend(dataset: Dataset, limit: int | None = None, added: float | None = None) -> tuple[float, float]:
    """A target return that the file shows how to reach, and the scale that brings its returns into [-1, 1].

    `added` is the target of the episodes that are added to it.
    """
    whole, finished = whole_returns(dataset, limit or dataset.episode_limit or int(dataset.episode_lengths.max()))
    if _pays_until_the_end(whole, finished):
        target = np.median(whole[finished]) if added is None else _with_slack(added, dataset, finished)
    else:
        target = whole.max() if added is None else max(whole.max(), added)
    largest = max(abs(target), np.abs(dataset.episode_returns).max())
    return float(f"{target:.4g}"), float(f"{1 / largest:.2g}") if largest else 1.0


def _with_slack(target: float, dataset: Dataset, finished: np.ndarray) -> float:
    """A DT that is slower than the chains must not run out of return, and take to recordings that never arrive.

    Nor may it be asked for the very return that those were cut off with.
    """
    if finished.mean() >= FEW_ARRIVALS:
        return target
    cut_off = np.median(dataset.episode_returns[~dataset.terminals[dataset.episode_ends - 1]])
    return target if np.isclose(SLACK * target, cut_off, rtol=LOOKS_RECORDED) else SLACK * target


def target_of(added: Episodes, start_values: np.ndarray) -> float:
    """A return that the added episodes earn, and that doesn't run out before an episode ends."""
    returns, finished = added.returns, added.terminals[added.starts + added.lengths - 1]
    if not _pays_until_the_end(returns, finished):
        return float(np.quantile(returns, TARGET_QUANTILE))
    returns, values = returns[finished], start_values[finished]
    return float(np.median(returns[values <= np.quantile(values, HARDEST_STARTS)]))


def _pays_until_the_end(returns: np.ndarray, finished: np.ndarray) -> bool:
    """Where each step costs until a goal ends the episode, the best return belongs to a start beside the goal."""
    return bool(finished[returns.argmax()] and np.median(returns[finished]) < 0)
