"""The arrays of D4RL's `qlearning_dataset`, for learners that take single steps."""

import numpy as np

from bgtool.data.dataset import Dataset
from bgtool.data.limits import row_blocks
from bgtool.data.split import same_rows
from bgtool.data.write import d4rl_columns

KEYS = ("observations", "actions", "next_observations", "rewards", "terminals")


def transitions(dataset: Dataset) -> dict[str, np.ndarray]:
    """Each true transition once, in the order in which they first come."""
    columns = d4rl_columns(dataset, slice(0, len(dataset)))
    unknown = ~dataset.continues & same_rows(columns["observations"], columns["next_observations"])
    # No learner looks past a terminal, and its reward is often the only one.
    wanted = ~unknown | dataset.terminals
    if dataset.synthetic is not None and dataset.provenance.get("estimated_tails", True):  # They are no rewards.
        added = slice(dataset.provenance["original"]["rows"], None)
        wanted[added] &= ~dataset.timeouts[added]
    rows = np.flatnonzero(wanted)
    _, firsts = np.unique(_row_hashes([columns[key] for key in KEYS])[rows], return_index=True)
    rows = rows[np.sort(firsts)]
    return {key: columns[key][rows] for key in KEYS}


def _row_hashes(arrays: list[np.ndarray]) -> np.ndarray:
    """64 bits for each row, since sorting whole rows would take several times their memory."""
    random = np.random.default_rng(0)
    hashes = np.zeros(len(arrays[0]), np.uint64)
    for array in arrays:
        array = array.reshape(len(array), -1)
        factors = random.integers(2**64, size=array.shape[1], dtype=np.uint64)
        for rows in row_blocks(array.shape):
            bits = array[rows].astype(np.float32, copy=False).view(np.uint32).astype(np.uint64)
            # Round values differ only in their high bits, which a product alone would push out.
            hashes[rows] += (bits ^ bits >> np.uint64(16)) @ factors
    return hashes
