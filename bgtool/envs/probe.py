"""What a little random play shows about an env."""

import hashlib
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from bgtool.envs.gym_envs import GymWorld
from bgtool.envs.policies import RandomActor
from bgtool.envs.tasks import Task
from bgtool.hashing import digest

FINGERPRINT_EPISODES, FINGERPRINT_STEPS = 2, 50


def random_steps(task: Task, episodes: int, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The states, actions and rewards of seeded random episodes, a row for each step."""
    random, actor, seen = np.random.default_rng(0), RandomActor(task.action_size), []
    with closing(task.make(episodes)) as env:
        states, running = env.reset(range(episodes)), np.ones(episodes, bool)
        for _ in range(min(steps, task.limit or steps)):
            actions = actor.sample(states, random, env.low, env.high)
            following, rewards, finished = env.step(actions)
            seen.append((states[running], actions[running], rewards[running]))
            states, running = following, ~finished
    states, actions, rewards = map(np.concatenate, zip(*seen, strict=True))
    return states, actions, rewards


def env_fingerprint(task: Task) -> str:
    """Changes with the env's behaviour, and with its source, since random play may never meet a changed goal."""
    first, second = (
        [part.round(4).tolist() for part in random_steps(task, FINGERPRINT_EPISODES, FINGERPRINT_STEPS)]
        for _ in range(2)
    )
    return digest(first if first == second else "ignores its seed", _source_hashes(task))


def _source_hashes(task: Task) -> list[str]:
    """Of the module that the user named, and of those that define the env's classes and its wrappers'."""
    if not isinstance(task.world, GymWorld):
        return []
    with closing(task.world.open()) as env:
        layers = [env]
        while layers[-1] is not env.unwrapped:
            layers.append(layers[-1].env)
    names = {task.name.rpartition(":")[0], *(kind.__module__ for layer in layers for kind in type(layer).__mro__)}
    files = [Path(getattr(sys.modules.get(name), "__file__", None) or "") for name in sorted(names)]
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()]
