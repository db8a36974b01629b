"""What a policy that only copies the recordings would earn. Averaging their noise away can beat them all."""

import numpy as np
import torch
from torch import Tensor

from bgtool.branches.replay import complete
from bgtool.data.dataset import Episodes
from bgtool.methods import constants as shared
from bgtool.methods import measuring
from bgtool.methods.actor import constants
from bgtool.methods.actor.cloning import CloningLoss, cloning_job
from bgtool.methods.chained import Chained
from bgtool.methods.workshop import Workshop
from bgtool.models.actor import Actor
from bgtool.randomness import seeded


def lead_over_copy(method: Chained, workshop: Workshop, chains: Episodes) -> tuple[float, float]:
    """From the same starts, with its standard error. Both are 0 where too many of the copy's returns are unknown."""
    if len(chains) == 0:
        return 0.0, 0.0
    starts = torch.from_numpy(chains.observations[chains.starts]).to(workshop.device)
    leads = chains.returns - _copy_returns(method, workshop, starts)
    known = np.isfinite(leads)
    return measuring.mean_and_error(leads[known]) if known.mean() >= shared.COPIES_ON_SUPPORT else (0.0, 0.0)


def _copy_returns(method: Chained, workshop: Workshop, starts: Tensor) -> np.ndarray:
    """In the world model from each of the states `starts`, or NaN where the copy leaves the recorded states."""
    config, experience = workshop.config.actor, workshop.experience
    with seeded(workshop.config.seed, "copy"):
        actor = Actor(workshop.scales, config.width, config.depth).to(workshop.device)
    loss = CloningLoss(actor, experience, experience.rows(), constants.CLONING_BATCHES * config.batch)
    workshop.train(cloning_job(workshop, "copy", loss))

    models, states, actions = workshop.backends.for_inference(method.models), [starts], []
    with torch.no_grad():
        for _ in range(method.calibration.episode_limit):
            actions.append(models.scales.clip_actions(actor(states[-1])))
            reached = models.world.advance(states[-1], actions[-1])
            states.append(reached.clamp(models.scales.state_low, models.scales.state_high))
        path, taken = (torch.stack(parts, 1)[:, None] for parts in (states, actions))
        branches, _ = complete(models, workshop.gamma, method.reward, path, taken)
        excess = method.support(workshop.backends).excess(branches.next_states) * branches.judged
    returns = (branches.steps.rewards * branches.steps.alive).sum(-1)
    return returns.masked_fill(excess.amax(-1) > shared.SUPPORT_MARGIN, torch.nan)[:, 0].cpu().numpy()
