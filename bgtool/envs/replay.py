"""How true to the physics some rows are, measured by replaying them in the simulator."""

from typing import Any

import numpy as np

from bgtool.data.dataset import Dataset
from bgtool.data.step_error import FALSE_STEP, step_errors, typical_step
from bgtool.envs.reward_units import RewardUnits, find_reward_units
from bgtool.envs.tasks import Task
from bgtool.errors import BgtoolError

REWARD_TOLERANCE = 0.05  # Of the mean absolute true reward, or of 1 where rewards are -1, 0 or 1.
REPLAYED_ROWS = 5000
TYPICAL_STEP_ROWS = 100_000
HEADLINES = {
    "false_steps": "False steps",
    "false_terminals": "False terminals",
    "wrong_rewards": "Wrong rewards",
    "step_error": "Median step error",
    "step_error_p99": "99th percentile",
}


def replay_error(
    task: Task,
    observations: np.ndarray,
    actions: np.ndarray,
    next_observations: np.ndarray,
    rewards: np.ndarray,
    terminals: np.ndarray | None = None,
    typical: np.ndarray | None = None,
) -> dict[str, Any] | None:
    """Replay each row for one step. None if no row's state can be set.

    Errors are in units of `typical`, by default these rows' own typical step. Shares are fractions, or None where
    they would be shares of nothing. `rows` counts the rows that were replayed, and `left_out` the others.
    """
    if not len(observations) or not task.can_replay:
        return None
    columns = [np.asarray(column, np.float64) for column in (observations, actions, next_observations, rewards)]
    if not all(np.isfinite(column).all() for column in columns):
        raise BgtoolError("Rows that hold NaN or infinity can't be replayed. Leave them out.")
    states, actions, claimed_states, claimed_rewards = columns
    if (states.shape[1], actions.shape[1]) != (task.state_size, task.action_size):
        raise BgtoolError(
            f"The rows have {states.shape[1]} state and {actions.shape[1]} action dimensions, but {task.name} has "
            f"{task.state_size} and {task.action_size}. Choose the env that made the data."
        )

    true_states, true_rewards, true_ends = task.world.replay(states, actions, claimed_states)
    known = np.isfinite(true_rewards)
    if not known.any():
        return None
    errors = step_errors(states[known], claimed_states[known], true_states[known], typical=typical)
    unit = 1.0 if np.isin(true_rewards[known], (-1, 0, 1)).all() else np.abs(true_rewards[known]).mean()
    flagged = None if terminals is None else np.ravel(terminals).astype(bool)
    return {
        "step_error": float(np.median(errors)),
        "step_error_p90": float(np.quantile(errors, 0.9)),
        "step_error_p99": float(np.quantile(errors, 0.99)),
        "false_steps": _share(errors > FALSE_STEP),
        "false_terminals": None if flagged is None else _share(~true_ends[known & flagged]),
        "missed_terminals": None if flagged is None else _share(~flagged[known & true_ends]),
        "wrong_rewards": _share(np.abs(claimed_rewards.ravel() - true_rewards)[known] > REWARD_TOLERANCE * unit),
        "rows": int(known.sum()),
        "left_out": int((~known).sum()),
    }


def replay_generated(dataset: Dataset, task: Task, units: RewardUnits | None = None) -> dict[str, Any] | None:
    """On a uniform sample of an expanded file's generated rows as written, repeats and last rows included.

    Terminals are rare, so `false_terminals` has a sample of its own. The unit is the recorded rows' typical step.
    """
    assert dataset.synthetic is not None and dataset.next_observations is not None
    if not task.can_replay:
        return None
    paid = units or find_reward_units(dataset, task)
    steps = sample_rows(dataset.continues & ~dataset.synthetic & ~np.roll(dataset.synthetic, -1), TYPICAL_STEP_ROWS)
    typical = typical_step(dataset.observations[steps], dataset.observations[steps + 1]) if len(steps) else None
    columns = dataset.observations, dataset.actions, dataset.next_observations, dataset.rewards, dataset.terminals

    def replay(among: np.ndarray) -> dict[str, Any] | None:
        chosen = sample_rows(among, REPLAYED_ROWS)
        states, actions, following, rewards, terminals = (column[chosen] for column in columns)
        return replay_error(task, states, actions, following, paid.to_env(rewards.astype(float)), terminals, typical)

    found, ends = replay(dataset.synthetic), replay(dataset.synthetic & dataset.terminals)
    return found and found | {"false_terminals": ends and ends["false_terminals"]}


def sample_rows(among: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the rows in a mask, always the same ones."""
    rows = np.flatnonzero(among)
    return np.random.default_rng(0).choice(rows, min(len(rows), count), replace=False)


def _share(mask: np.ndarray) -> float | None:
    return float(mask.mean()) if len(mask) else None
