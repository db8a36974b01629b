"""Score a policy, with all its episodes stepping together."""

from collections.abc import Callable
from contextlib import closing

import numpy as np
import torch

from bgtool import console
from bgtool.backends.dispatch import Backends
from bgtool.envs.tasks import Task
from bgtool.hashing import derive_seed
from bgtool.models.policy import Policy


@torch.no_grad()
def rollout_returns(
    policy: Policy,
    task: Task,
    limit: int,
    target_return: float,
    episodes: int,
    seed: int,
    backends: Backends,
    watch: Callable[[np.ndarray], None] = lambda observations: None,
) -> np.ndarray:
    """Each episode's return. Its start depends only on `seed` and its number."""
    act, device = backends.dt_act(policy.model), backends.device
    to_go = torch.zeros(episodes, policy.context, device=device)
    states = torch.zeros(episodes, policy.context, policy.state_size, device=device)
    actions = torch.zeros(episodes, policy.context, policy.action_size, device=device)
    returns, running = np.zeros(episodes), np.ones(episodes, bool)
    with closing(task.make(episodes)) as env, console.progress("rollouts", limit) as advance:
        observations = env.reset([derive_seed(seed, "start", number) % 2**31 for number in range(episodes)])
        for step in range(limit):
            watch(observations)
            to_go, states, actions = (part.roll(-1, 1) for part in (to_go, states, actions))
            to_go[:, -1] = torch.from_numpy(target_return - returns)
            states[:, -1] = torch.from_numpy(observations)
            seen = min(step + 1, policy.context)
            live = torch.from_numpy(np.flatnonzero(running)).to(device)
            timesteps = torch.arange(step + 1 - seen, step + 1, device=device).expand(len(live), -1)
            context = policy.encode(to_go[live, -seen:], states[live, -seen:], actions[live, -seen:], timesteps)
            actions[live, -1] = policy.decode(act(context))
            observations, rewards, terminated = env.step(actions[:, -1].cpu().numpy())
            returns += rewards * running
            running &= ~terminated
            advance(1)
            if not running.any():
                advance(limit - step - 1)
                break
    return returns
