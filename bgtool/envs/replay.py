"""How true to the physics some rows are, measured by replaying them in the simulator."""

import numpy as np

from bgtool.data.step_error import step_errors
from bgtool.envs.gym_envs import GymWorld
from bgtool.envs.maze2d import Maze2d
from bgtool.envs.tasks import Task
from bgtool.errors import BgtoolError

REWARD_TOLERANCE = 0.05  # Of the mean absolute true reward, or of 1 where rewards are 0 or 1.


def replay_error(
    task: Task, observations: np.ndarray, actions: np.ndarray, next_observations: np.ndarray, rewards: np.ndarray
) -> dict[str, float] | None:
    """Replay each row for one step. None if no row's state can be set.

    Errors and shares are fractions; `rows` counts the rows that were replayed.
    """
    world = task.world
    if not len(observations) or (isinstance(world, GymWorld) and not world.is_planar):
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

    true_states, true_rewards = world.replay(states, actions)
    known = np.isfinite(true_rewards)
    if not known.any():
        return None
    errors = step_errors(states[known], claimed_states[known], true_states[known])
    is_continuous = isinstance(world, GymWorld) or (isinstance(world, Maze2d) and world.dense)
    tolerance = REWARD_TOLERANCE * (np.abs(true_rewards[known]).mean() if is_continuous else 1.0)
    return {
        "step_error": float(np.median(errors)),
        "step_error_p90": float(np.quantile(errors, 0.9)),
        "wrong_rewards": float((np.abs(claimed_rewards.ravel() - true_rewards)[known] > tolerance).mean()),
        "rows": int(known.sum()),
    }
