"""What a method is fitted with: the data, its units, and the means to train. Nothing in it changes."""

import math
from functools import cached_property
from pathlib import Path

from torch import nn

from bgtool.backends.dispatch import Backends
from bgtool.branches.calibration import Calibration
from bgtool.config import Config, Network
from bgtool.data.dataset import Dataset
from bgtool.data.reward_function import RewardFunction
from bgtool.errors import BgtoolError
from bgtool.expansion.endings import with_natural_ends
from bgtool.methods import measuring
from bgtool.methods.constants import CHARTED_VALUE_STEPS, FASTEST_DECAY, HORIZONS_PER_EPISODE, MEMORY_EPOCHS
from bgtool.models.generator import Generator, new_worlds
from bgtool.models.value import ValueFunction
from bgtool.models.world import WorldModel
from bgtool.runs.checkpoints import checkpoint_name
from bgtool.training.denoiser_loss import DenoiserLoss
from bgtool.training.experience import Experience
from bgtool.training.loop import Job, descend, train, with_weight_decay
from bgtool.training.places import with_places
from bgtool.training.statistics import measure_scales
from bgtool.training.value_loss import Source, ValueLoss
from bgtool.training.world_loss import Focus, WorldLoss


class Workshop:
    """Every step is repeatable and has a checkpoint, so a second run resumes."""

    def __init__(
        self,
        dataset: Dataset,
        config: Config,
        episode_limit: int,
        checkpoints: Path,
        log: Path,
        backends: Backends,
        reward: RewardFunction | None,
    ) -> None:
        self.config, self.checkpoints, self.log = config, checkpoints, log
        self.backends, self.device, self.reward = backends, backends.device, reward
        self.gamma = config.value.gamma or max(1 - HORIZONS_PER_EPISODE / episode_limit, 0.9)
        self.experience = Experience(with_natural_ends(dataset), self.gamma, self.device)
        horizon = config.denoiser.horizon
        if len(self.experience.rows(ahead=horizon)) == 0:
            raise BgtoolError(
                f"No unbroken run in {dataset.path} has the {horizon + 1} rows that a branch needs. Rows must be in "
                "time order (`bgtool inspect` shows the split); for short episodes, lower denoiser.horizon."
            )
        self.scales = measure_scales(self.experience, horizon, self.gamma)
        if config.branches.chained:
            self.scales = with_places(self.scales, self.experience, self.gamma, backends.neighbours)
        self.anchors, radius, slow_radius = measuring.support(
            self.scales, self.experience, config.branches.anchors, backends
        )
        self.calibration = Calibration(
            self.gamma, episode_limit, len(dataset), support_radius=radius, slow_radius=slow_radius
        )

    @cached_property
    def first_world(self) -> WorldModel:
        """Trained at first use. How well it does decides between the methods."""
        world = new_worlds(self.scales, self.config)[0].to(self.device)
        self.train(self.world_job("world", world, self.config.world))
        return world

    @cached_property
    def is_exact(self) -> bool:
        """Whether the first world model is good enough for actions to be planned a branch ahead."""
        error, _ = measuring.world_errors(self.first_world, self.first_world, self.experience)
        return error <= self.config.actor.above_error

    def train(self, *jobs: Job) -> None:
        train(jobs, self.device)

    def value_job(self, name: str, model: ValueFunction, steps: int) -> Job:
        config = self.config.value
        steps = math.ceil(steps * (CHARTED_VALUE_STEPS if self.scales.charted else 1))
        recorded = Source(self.experience, config.batch, config.tau)
        return self.job(name, ValueLoss(model, [recorded], config, self.gamma), config, steps)

    def denoiser_jobs(self, models: Generator) -> list[Job]:
        config = self.config.denoiser
        if not self.config.branches.diffusion:
            return []
        return [self.job("denoiser", DenoiserLoss(models.denoiser, self.scales, self.experience, config), config)]

    def world_job(
        self, name: str, model: WorldModel, config: Network, focus: Focus | None = None, steps: int = 0
    ) -> Job:
        job = self.job(name, WorldLoss(model, self.experience, config.batch, focus), config, steps)
        if not model.dynamics.norm:  # Only with a norm do smaller weights leave the function as rich.
            return job
        weights = [weight for weight in model.dynamics.parameters() if weight.ndim == 2]
        rate = min(config.batch / (MEMORY_EPOCHS * len(self.experience.dataset)), FASTEST_DECAY)
        return with_weight_decay(job, weights, rate)

    def job(self, name: str, loss: nn.Module, config: Network, steps: int = 0) -> Job:
        """Trains `loss.model` on what `loss()` gives."""
        self.backends.for_training(loss)
        optimizer = self.backends.soap(loss.get_submodule("model").parameters(), config.learning_rate)
        return Job(
            name,
            loss,
            optimizer,
            lambda: descend(optimizer, loss()),
            steps or config.steps,
            config.learning_rate,
            self.config.seed,
            self.checkpoint(name),
            self.log,
        )

    def checkpoint(self, name: str) -> Path:
        return self.checkpoints / checkpoint_name(name, self.config, self.gamma, self.device.type)
