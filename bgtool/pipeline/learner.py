"""What the steps of a fit share: the data, the models, what is known of them, and how to train and try them."""

import math
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from bgtool import console
from bgtool.backends.dispatch import Backends
from bgtool.branches.calibration import Calibration
from bgtool.branches.link import Linker
from bgtool.config import Config, Network
from bgtool.data.dataset import Dataset
from bgtool.errors import BgtoolError
from bgtool.models.generator import Generator
from bgtool.models.world import WorldModel
from bgtool.pipeline import measuring
from bgtool.pipeline.checkpoints import checkpoint_name
from bgtool.pipeline.growing import Grown, anywhere, grow
from bgtool.training.actor_loss import CloningLoss, PracticeLoss
from bgtool.training.denoiser_loss import DenoiserLoss
from bgtool.training.experience import Experience
from bgtool.training.loop import Job, descend, train
from bgtool.training.soap import Soap
from bgtool.training.statistics import measure_scales
from bgtool.training.value_loss import Source, ValueLoss
from bgtool.training.world_loss import WorldLoss

HORIZONS_PER_EPISODE = 4  # γ = 1 - 4 / limit
PROBE_CHAINS = 64
FAR_SCOUTS_PER_LIMIT = 3
Loss = ValueLoss | DenoiserLoss | WorldLoss | CloningLoss | PracticeLoss


def discount(config: Config, episode_limit: int) -> float:
    return config.value.gamma or max(1 - HORIZONS_PER_EPISODE / episode_limit, 0.9)


class Learner:
    """Every step is repeatable and has a checkpoint, so a second run resumes."""

    def __init__(
        self, dataset: Dataset, config: Config, episode_limit: int, checkpoints: Path, log: Path, backends: Backends
    ) -> None:
        self.config, self.checkpoints, self.log = config, checkpoints, log
        self.backends, self.device = backends, backends.device
        self.dataset, self.calibration = dataset, Calibration(discount(config, episode_limit), episode_limit)
        self.experience = Experience(dataset, self.calibration.gamma, self.device)
        horizon = config.denoiser.horizon
        if len(self.experience.rows(ahead=horizon)) == 0:
            raise BgtoolError(
                f"No unbroken run in {dataset.path} has the {horizon + 1} rows that a branch needs. Rows must be in "
                "time order (`bgtool inspect` shows the split); for short episodes, lower denoiser.horizon."
            )
        scales = measure_scales(self.experience, horizon, self.calibration.gamma)
        self.models = Generator(scales, config).to(self.device)
        self.anchors, radius, slow_radius = measuring.support(
            self.models, self.experience, config.branches.anchors, backends
        )
        self.calibration = replace(self.calibration, support_radius=radius, slow_radius=slow_radius)

    def train(self, *jobs: Job) -> None:
        train(jobs, self.device)

    def value_job(self, name: str, steps: int) -> Job:
        config = self.config.value
        recorded = Source(self.experience, config.batch, config.tau)
        return self.job(name, ValueLoss(self.models.value, [recorded], config, self.calibration.gamma), config, steps)

    def world_job(self, name: str, model: WorldModel, config: Network, watched: WorldModel | None = None) -> Job:
        return self.job(name, WorldLoss(model, self.experience, config.batch, watched), config)

    def job(self, name: str, loss: Loss, config: Network, steps: int = 0) -> Job:
        optimizer = Soap(loss.model.parameters(), config.learning_rate)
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
        return self.checkpoints / checkpoint_name(name, self.config, self.calibration.gamma, self.device.type)

    def scout(
        self,
        name: str,
        count: int,
        length: int,
        calibration: Calibration,
        starts: Tensor | None = None,
        **changes: object,
    ) -> Grown:
        """Chains that are never written: by default from all over the data, and with Eq. 12 off."""
        config = self.config.branches.model_copy(update={"delta": math.inf, **changes})
        linker = Linker(self.models, self.anchors, calibration, config, self.backends)
        starts, history = anywhere(self.experience) if starts is None else starts, self.config.denoiser.history
        with console.progress(name, count * length) as advance:
            return grow(
                linker, self.experience, starts, (self.config.seed, name), range(count), history, length, advance
            )

    def trust(self, error: float, trusted: float) -> float:
        return (trusted / max(error, trusted)) ** 2 if self.config.branches.gated else 1.0
