"""How far claimed steps are from true ones."""

import numpy as np

SMALLEST_CHANGE = 1e-6  # About what float32 resolves; it keeps a dimension that never moves from dividing by 0.


def step_errors(
    states: np.ndarray, claimed: np.ndarray, true: np.ndarray, floor: np.ndarray | float = SMALLEST_CHANGE
) -> np.ndarray:
    """Each row's root mean square error in the next state, with a column's mean absolute true change as its unit."""
    change = np.maximum(np.abs(true - states).mean(0), floor)
    return np.sqrt(np.square((claimed - true) / change).mean(1))
