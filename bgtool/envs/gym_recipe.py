"""Episodes of an actor in a task's env, as D4RL recorded its locomotion data."""

from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np

from bgtool.envs.policies import Behaviour
from bgtool.envs.tasks import Task

EPISODES_AT_ONCE = 64


def gym_episodes(
    task: Task, limit: int, actor: Behaviour, rows: int, random: np.random.Generator, advance: Callable[[int], None]
) -> Iterator[dict[str, np.ndarray]]:
    """Whole episodes that hold at least `rows` rows. A batch runs to its end, so short ones aren't favoured."""
    done, typical_length = 0, float(limit)
    with closing(task.make(EPISODES_AT_ONCE)) as env:
        while done < rows:
            count = int(np.clip((rows - done) / typical_length, 1, EPISODES_AT_ONCE))
            states = [env.reset(random.integers(2**63, size=count).tolist())]
            actions: list[np.ndarray] = []
            rewards: list[np.ndarray] = []
            running, lengths = np.ones(count, bool), np.zeros(count, int)
            while running.any() and len(actions) < min(limit, rows - done):
                action = np.zeros((count, env.action_size), np.float32)
                action[running] = actor.sample(states[-1][running], random, env.low, env.high)
                state, reward, finished = env.step(action)
                states.append(state)
                actions.append(action)
                rewards.append(reward)
                lengths += running
                advance(int(running.sum()))
                running = ~finished
            terminated = ~running & ~env.truncated[:count]
            visited, taken, earned = np.stack(states, 1), np.stack(actions, 1), np.stack(rewards, 1)
            for slot, length in enumerate(lengths):
                yield {
                    "observations": visited[slot, :length],
                    "next_observations": visited[slot, 1 : length + 1],
                    "actions": taken[slot, :length],
                    "rewards": earned[slot, :length],
                    "terminals": (np.arange(length) == length - 1) & terminated[slot],
                }
            done += lengths.sum()
            typical_length = lengths.mean()
