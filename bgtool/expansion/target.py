"""The target return and return scale that a file recommends."""

import numpy as np

from bgtool.data.dataset import Dataset

TARGET_QUANTILE = 0.9


def recommend(dataset: Dataset, added_returns: np.ndarray | None = None) -> tuple[float, float]:
    """A target return that the file shows how to reach, and the scale that brings its returns into [-1, 1]."""
    returns = dataset.episode_returns
    target = returns.max()
    if added_returns is not None:
        target = max(target, np.quantile(added_returns, TARGET_QUANTILE))
    largest = max(abs(target), np.abs(returns).max())
    return float(f"{target:.4g}"), float(f"{1 / largest:.2g}") if largest else 1.0
