"""Data of Walker2d's sizes that needs no simulator and no policy: driven pendulums that bounce off a stop."""

import numpy as np

from bgtool.data.dataset import Dataset
from bgtool.data.read import read_dataset

JOINTS, ACTION_SIZE, EPISODE_LENGTH, TIME_STEP, STOP = 9, 6, 500, 0.1, -0.5


def walker_arrays(rows: int) -> dict[str, np.ndarray]:
    random, episodes = np.random.default_rng(0), rows // EPISODE_LENGTH
    gears, offsets = random.normal(size=(ACTION_SIZE, JOINTS)), random.uniform(0, 2 * np.pi, ACTION_SIZE)
    angles, speeds = 0.1 * random.normal(size=(2, episodes, JOINTS))
    phases, steps = random.uniform(0, 2 * np.pi, (episodes, 1)), []
    for step in range(EPISODE_LENGTH):
        actions = np.tanh(np.sin(phases + 0.2 * step + offsets) + 0.3 * random.normal(size=(episodes, ACTION_SIZE)))
        steps.append((np.hstack([angles[:, 1:], speeds]), actions, speeds[:, 0].clip(0)))
        speeds = 0.9 * speeds + TIME_STEP * (actions @ gears - 4 * np.sin(angles) + np.sin(np.roll(angles, 1, 1)))
        speeds = np.where(angles + TIME_STEP * speeds < STOP, -0.5 * speeds, speeds)
        angles = angles + TIME_STEP * speeds
    columns = (np.concatenate(np.stack(column, 1)).astype(np.float32) for column in zip(*steps, strict=True))
    timeouts = np.arange(episodes * EPISODE_LENGTH) % EPISODE_LENGTH == EPISODE_LENGTH - 1
    arrays = dict(zip(("observations", "actions", "rewards"), columns, strict=True))
    return arrays | {"terminals": np.zeros_like(timeouts), "timeouts": timeouts}


def walker_like(rows: int) -> Dataset:
    return read_dataset(walker_arrays(rows))
