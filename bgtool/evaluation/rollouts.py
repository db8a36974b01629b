"""Score a policy, with all its episodes stepping together."""

from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bgtool import console
from bgtool.backends.dispatch import Backends
from bgtool.data.dataset import Dataset
from bgtool.envs.reward_units import RewardUnits, find_reward_units
from bgtool.envs.tasks import Task
from bgtool.evaluation.acting import LARGEST, Pilot
from bgtool.hashing import derive_seed
from bgtool.models.policy import Policy
from bgtool.runs.store import Record

BOUNDS_SLACK = 0.05  # of the env's range of actions
LEAST_USED_RANGE = 0.55  # Data in [-1, 1] for an env that takes [-2, 2] is just below this.


@dataclass(frozen=True)
class Arena:
    """An env as some dataset's policies are scored in it."""

    task: Task
    limit: int
    units: RewardUnits

    @classmethod
    def for_data(cls, dataset: Dataset, task: Task, limit: int) -> "Arena":
        arena = cls(task, limit, units := find_reward_units(dataset, task))
        if units != RewardUnits():
            console.note(
                f"The data's rewards are {units.scale:g} × the env's {units.shift:+g}. "
                "Targets are in the data's units, and scores in the env's."
            )
        arena.check_actions(dataset.actions.min(0), dataset.actions.max(0))
        return arena

    @cached_property
    def action_bounds(self) -> np.ndarray:
        with closing(self.task.make(1)) as env:
            return np.clip([env.low, env.high], -LARGEST, LARGEST).astype(np.float64)

    def check_actions(self, least: np.ndarray, most: np.ndarray) -> None:
        """Warn if actions in this range seem to be in other units than the env's."""
        low, high = self.action_bounds
        beyond = np.maximum(low - least, most - high) > BOUNDS_SLACK * (high - low)
        narrow = (most - least < LEAST_USED_RANGE * (high - low)) & (high - low < LARGEST)
        if beyond.any() or narrow.all():
            at = int(beyond.argmax())
            console.warn(
                f"The data's action {at} spans [{least[at]:.3g}, {most[at]:.3g}], but {self.task.name} takes "
                f"[{low[at]:.3g}, {high[at]:.3g}]{' and clips the rest' if beyond.any() else ''}. If the data's "
                "actions are in other units, the score means nothing: rescale them, or name the right env with --env."
            )

    def score(self, policy: Policy, target: float, episodes: int, seed: int, backends: Backends) -> Record:
        """An episode's start depends only on `seed` and its number."""
        seeds = [derive_seed(seed, "start", number) % 2**31 for number in range(episodes)]
        returns = self._returns(Pilot(policy, backends, self.units), target, seeds)
        task, scores = self.task, self.task.score(returns, self.limit)
        kind = "Score" if task.reference else "Mean return"
        console.note(
            f"{kind} on {task.name}: {scores.mean():.1f} over {episodes} episodes at target return {target:g}."
        )
        return {
            "score": float(scores.mean()),
            "score_std": float(scores.std()),
            "mean_return": float(returns.mean()),
            "normalised": task.reference is not None,
            "target_return": target,
            "episodes": episodes,
            "env": task.name,
            "returns": returns.tolist(),
            "episode_seeds": seeds,
        }

    def _returns(self, pilot: Pilot, target: float, seeds: list[int]) -> np.ndarray:
        pilot.reset(len(seeds), target)
        returns, rewards, finished = np.zeros(len(seeds)), np.zeros(len(seeds)), np.zeros(len(seeds), bool)
        with closing(self.task.make(len(seeds))) as env, console.progress("rollouts", self.limit) as advance:
            observations = env.reset(seeds)
            for step in range(self.limit):
                observations, rewards, finished = env.step(pilot.act(observations, rewards, ~finished))
                returns += rewards
                advance(self.limit - step if finished.all() else 1)
                if finished.all():
                    break
        return returns
