"""Notice that a dataset's rewards are its env's, scaled or shifted."""

from typing import NamedTuple

import numpy as np

from bgtool.data.dataset import Dataset
from bgtool.envs.probe import random_steps
from bgtool.envs.tasks import Task

ROWS_PER_KIND = 100  # of the lowest rewards, the highest and any, so that rare ones are seen
CANDIDATE_ROWS = 50_000
PLAYED_EPISODES, PLAYED_STEPS = 8, 100
NEAR = 0.1  # in deviations: a played step this close to a recorded one should earn the same
FEWEST_PAIRS = 30
TRIED_LINES = 300
CLEARLY_BETTER = 4


class RewardUnits(NamedTuple):
    """A reward in the data is `scale` × the env's + `shift`."""

    scale: float = 1.0
    shift: float = 0.0

    def to_data(self, rewards: np.ndarray) -> np.ndarray:
        return self.scale * rewards + self.shift

    def to_env(self, rewards: np.ndarray) -> np.ndarray:
        return (rewards - self.shift) / self.scale


def find_reward_units(dataset: Dataset, task: Task) -> RewardUnits:
    """From recorded rows alone. The env's own units, unless others fit far better."""
    random = np.random.default_rng(0)
    recorded = np.arange(len(dataset)) if dataset.synthetic is None else np.flatnonzero(~dataset.synthetic)
    if dataset.synthetic is not None:  # Added episodes may hold copies of recorded rows.
        recorded = recorded[recorded < dataset.provenance["original"]["rows"]]
    rows = random.choice(recorded, min(len(recorded), CANDIDATE_ROWS), replace=False)
    if task.can_replay:
        ranked = recorded[np.argsort(dataset.rewards[recorded], kind="stable")]
        rows = np.concatenate([rows[:ROWS_PER_KIND], ranked[:ROWS_PER_KIND], ranked[-ROWS_PER_KIND:]])
        following = rows + dataset.continues[rows]
        parts = dataset.observations[rows], dataset.actions[rows], dataset.observations[following]
        _, paid, _ = task.world.replay(*(part.astype(np.float64) for part in parts))
    else:
        rows, paid = _matched_by_play(dataset, rows, task)
    known = np.isfinite(paid)
    if known.sum() < FEWEST_PAIRS:
        return RewardUnits()
    return _best_line(paid[known], dataset.rewards[rows[known]].astype(np.float64), random)


def _matched_by_play(dataset: Dataset, rows: np.ndarray, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """For an env whose state can't be set: the recorded rows that random play comes near, and what it was paid."""
    from scipy.spatial import KDTree

    states, actions, paid = random_steps(task, PLAYED_EPISODES, PLAYED_STEPS)
    recorded = np.hstack([dataset.observations[rows], dataset.actions[rows]])
    unit = np.maximum(recorded.std(0), 1e-6) * np.sqrt(recorded.shape[1])
    distances, nearest = KDTree(recorded / unit).query(np.hstack([states, actions]) / unit, distance_upper_bound=NEAR)
    near = np.isfinite(distances)
    return rows[nearest[near]], paid[near]


def _best_line(paid: np.ndarray, recorded: np.ndarray, random: np.random.Generator) -> RewardUnits:
    """By absolute error, since a file may disagree with the env on a few rows, such as those at a goal's rim."""

    def error(units: RewardUnits) -> float:
        return float(np.abs(units.to_data(paid) - recorded).mean())

    def rounded(scale: float) -> RewardUnits:
        scale = float(f"{scale:.4g}")
        shift = float(np.median(recorded - scale * paid))
        return RewardUnits(scale, float(f"{shift:.4g}") if abs(shift) > precision else 0.0)

    precision = 1e-6 * np.abs(recorded).max()
    first, second = random.integers(len(paid), size=(2, TRIED_LINES))
    rise, run = recorded[first] - recorded[second], paid[first] - paid[second]
    best = RewardUnits()
    for simplest in rounded(1.0), min(map(rounded, (1.0, *rise[rise * run > 0] / run[rise * run > 0])), key=error):
        if CLEARLY_BETTER * error(simplest) + precision < error(best):
            best = simplest
    spread = np.abs(recorded - np.median(recorded)).mean()
    return best if error(best) <= spread / 2 + precision else RewardUnits()  # Otherwise it is another reward.
