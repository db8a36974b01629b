"""How far claimed steps are from true ones."""

import numpy as np

SMALLEST_CHANGE = 1e-6  # About what float32 resolves; it keeps a dimension that never moves from dividing by 0.
FALSE_STEP = 0.2  # A step is false if it misses by more than this share of a typical one.


def typical_step(states: np.ndarray, following: np.ndarray) -> np.ndarray:
    """Each column's mean absolute change."""
    return np.abs(following - states).mean(0, dtype=np.float64)


def step_errors(
    states: np.ndarray,
    claimed: np.ndarray,
    true: np.ndarray,
    floor: np.ndarray | float = SMALLEST_CHANGE,
    typical: np.ndarray | None = None,
) -> np.ndarray:
    """Each row's root mean square error in the next state, in units of `typical` or of these rows' own typical step."""
    unit = np.maximum(typical_step(states, true) if typical is None else typical, floor)
    return np.sqrt(np.square((claimed - true) / unit).mean(1))
