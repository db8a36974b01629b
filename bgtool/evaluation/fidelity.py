"""How true an expanded file's generated rows are in the simulator."""

import numpy as np

from bgtool.data.dataset import Dataset
from bgtool.envs.replay import replay_error
from bgtool.envs.tasks import Task
from bgtool.runs.store import Record

REPLAYED_ROWS = 5000


def replay_generated(dataset: Dataset, task: Task) -> Record | None:
    """On a uniform sample of generated rows. An episode's last row may hold an estimate, so it is left out."""
    assert dataset.synthetic is not None and dataset.next_observations is not None
    rows = np.flatnonzero(dataset.synthetic & ~dataset.timeouts & ~dataset.terminals)
    if len(rows) == 0:
        return None
    rows = np.random.default_rng(0).choice(rows, min(len(rows), REPLAYED_ROWS), replace=False)
    return replay_error(
        task, dataset.observations[rows], dataset.actions[rows], dataset.next_observations[rows], dataset.rewards[rows]
    )
