"""What the closed loop and bridges share: a denoiser of a few actions, which is told where they should lead."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self

import torch
from torch import Tensor

from bgtool.branches.operations import Operations
from bgtool.branches.sampler import LOWEST_FOR_ACTIONS, noise_levels
from bgtool.config import BranchConfig, Config
from bgtool.methods import measuring
from bgtool.methods.actor.method import ActorChains
from bgtool.methods.steered import constants
from bgtool.methods.workshop import Workshop
from bgtool.models.denoiser import Denoiser
from bgtool.models.generator import Generator, new_value
from bgtool.models.scales import Scales
from bgtool.randomness import normal, seeded
from bgtool.training.edm import EdmLoss
from bgtool.training.experience import draw


class Steered(ActorChains):
    """It has an actor's world models, gates and starts, and a denoiser in the actor's place."""

    name: ClassVar[str]  # as `denoiser.proposer` has it

    @classmethod
    @abstractmethod
    def sizes(cls, scales: Scales) -> tuple[int, int]:
        """The steps of a branch, and the numbers in its aim."""

    @classmethod
    @abstractmethod
    def lessons(cls, workshop: Workshop, models: Generator) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The rows that begin the windows to learn from, and the aims that some of those windows met."""

    @classmethod
    def applies(cls, workshop: Workshop) -> bool:
        return workshop.config.denoiser.proposer == cls.name

    @classmethod
    def networks(cls, scales: Scales, config: Config) -> Generator:
        actors, net, (steps, aim_size) = super().networks(scales, config), config.denoiser, cls.sizes(scales)
        with seeded(config.seed, "denoiser"):
            denoiser = Denoiser(
                scales.action_size, steps, scales.feature_size + aim_size, scales.waves, net.width, net.depth, net.heads
            )
        value = new_value(scales, config, config.value.backup_steps == 0)
        return Generator(scales, value=value, world=actors.world, witness=actors.witness, denoiser=denoiser)

    @classmethod
    def trained(cls, workshop: Workshop) -> Self:
        config, experience, scales = workshop.config, workshop.experience, workshop.scales
        models = cls.networks(scales, config)
        models.witness = workshop.first_world
        workshop.train(
            workshop.value_job("value", models.value, config.value.steps),
            workshop.world_job("steered world", models.world, config.fine_world),
        )
        pool, aims = cls.lessons(workshop, models)

        def batch() -> tuple[Tensor, Tensor]:
            rows = draw(pool, constants.BATCHES * config.denoiser.batch)
            window = experience.window(rows, 0, models.denoiser.horizon - 1)
            condition = torch.cat([scales.features(window.states[:, 0]), aims(rows)], -1)
            return (window.actions - scales.action_mean) / scales.action_std, condition

        steps = constants.TRAINING * config.denoiser.steps
        workshop.train(workshop.job(cls.name, EdmLoss(models.denoiser, batch), config.denoiser, steps))
        error, doubt = measuring.world_errors(models.world, models.witness, experience)
        method = cls(models, workshop.anchors, workshop.calibration, workshop.reward)
        return method.calibrated(held_out_error=error, held_out_doubt=doubt)

    def sampler(self, config: BranchConfig, operations: Operations) -> Callable[[Tensor, Tensor, Tensor, int], Tensor]:
        """A function of G states, aims and keys, and of N, that gives actions (G, N, steps, A)."""
        scales, denoiser = self.models.scales, operations.for_inference(self.models.denoiser)
        sample = operations.sampler(
            self.models.denoiser, noise_levels(config.sampling_steps, lowest=LOWEST_FOR_ACTIONS).to(self.anchors.device)
        )
        branch = denoiser.horizon, denoiser.channels

        def actions(states: Tensor, aims: Tensor, keys: Tensor, count: int) -> Tensor:
            modulation = denoiser.condition_modulation(torch.cat([scales.features(states), aims], -1))
            tokens = sample(modulation, normal(keys, count * branch[0] * branch[1]).view(len(keys), count, *branch))
            return scales.clip_actions(scales.action_mean + tokens * scales.action_std)

        return actions

    def idle_settings(self, config: Config) -> set[str]:
        return {"actor", "branches.variants", "branches.diffusion"}
