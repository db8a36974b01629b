"""Training of the Decision Transformer. Return-to-go and timesteps come from rewards and end flags alone."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bgtool.backends.dispatch import Gradients
from bgtool.config import LONGEST_EPISODE, DtConfig
from bgtool.data.dataset import Dataset
from bgtool.data.windows import ROWS_AT_ONCE, returns_to_go
from bgtool.models.decision_transformer import Context
from bgtool.models.policy import Policy
from bgtool.randomness import seeded
from bgtool.training.loop import Job
from bgtool.training.optimizer import AdamW
from bgtool.training.statistics import column_range


class DtData:
    """A dataset on the device, which any number of jobs can share."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        ends = dataset.episode_ends
        arrays = dataset.observations, dataset.actions, returns_to_go(dataset.rewards, ends), np.append(0, ends)
        self.states, self.actions, self.returns, self.bounds = (torch.from_numpy(array).to(device) for array in arrays)
        self.longest = int(dataset.episode_lengths.max())
        self.device = device
        chunks = self.states.split(ROWS_AT_ONCE)
        mean = torch.stack([chunk.double().sum(0) for chunk in chunks]).sum(0) / len(dataset)
        variance = torch.stack([(chunk - mean).square().sum(0) for chunk in chunks]).sum(0) / len(dataset)
        low, high = column_range(self.actions)
        self.statistics = {
            "state_mean": mean.float(),
            "state_std": torch.where(variance > 0, variance.sqrt(), 1).float(),
            "action_centre": (high + low) / 2,
            "action_reach": (high - low) / 2,
        }

    def batch(self, policy: Policy, size: int) -> tuple[Context, Tensor]:
        """Windows that start at uniformly drawn rows and stop at their episode's end, with their mask."""
        first = torch.randint(len(self.states), (size, 1), device=self.device)
        episode = torch.searchsorted(self.bounds, first, right=True)
        wanted = first + torch.arange(policy.context, device=self.device)
        rows = torch.minimum(wanted, self.bounds[episode] - 1)
        timesteps = rows - self.bounds[episode - 1]
        return policy.encode(self.returns[rows], self.states[rows], self.actions[rows], timesteps), rows == wanted


def new_policy(data: DtData, config: DtConfig, return_scale: float, episode_limit: int, seed: int) -> Policy:
    with seeded(seed, "policy"):
        statistics = data.statistics | {"return_scale": torch.tensor(return_scale)}
        return Policy(statistics, min(max(episode_limit, data.longest), LONGEST_EPISODE), config).to(data.device)


def dt_job(
    name: str, policy: Policy, data: DtData, gradients: Gradients, config: DtConfig, seed: int, folder: Path
) -> Job:
    optimizer = AdamW(policy.parameters(), config.learning_rate, config.weight_decay)

    def step() -> Tensor:
        loss = gradients(*data.batch(policy, config.batch))
        torch.nn.utils.clip_grad_norm_(optimizer.parameters, config.gradient_clip, foreach=True)
        optimizer.step()
        return loss

    checkpoint = folder / "checkpoints" / f"{name}.safetensors"
    log = folder / "log.jsonl"
    # The name tells apart the DTs that train together, so it must not decide their batches.
    return Job(name, policy, optimizer, step, config.steps, config.learning_rate, seed, checkpoint, log, draws_as="DT")
