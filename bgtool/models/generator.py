"""All the networks that make branches, as one module to save and load."""

from torch import Tensor, nn

from bgtool.config import Config
from bgtool.models.actor import Actor
from bgtool.models.denoiser import Denoiser
from bgtool.models.scales import Scales
from bgtool.models.value import ValueFunction
from bgtool.models.world import WorldModel
from bgtool.randomness import seeded


class Generator(nn.Module):
    def __init__(self, scales: Scales, config: Config) -> None:
        super().__init__()
        value, denoiser, world = config.value, config.denoiser, config.world
        self.scales = scales
        # Seeded apart, so that one network's size doesn't change another's initial weights.
        with seeded(config.seed, "value"):
            self.value = ValueFunction(scales, value.width, value.depth, with_q=value.backup_steps == 0)
        with seeded(config.seed, "denoiser"):
            self.denoiser = Denoiser(
                scales.channels,
                denoiser.horizon,
                scales.condition_size(denoiser.history),
                scales.waves,
                denoiser.width,
                denoiser.depth,
                denoiser.heads,
            )
        # The first makes the states; the second, trained apart from it, only checks them.
        with seeded(config.seed, "world"):
            self.world, self.witness = (
                WorldModel(scales, world.width, world.depth) if config.branches.chained else None for _ in range(2)
            )
        self.actor: Actor | None = None

    def add_actor(self, config: Config) -> tuple[Actor, WorldModel]:
        """The actor takes over the proposals and a finer world model the states, and the first one checks them."""
        with seeded(config.seed, "actor"):
            actor = Actor(self.scales, config.actor.width, config.actor.depth)
        with seeded(config.seed, "fine world"):
            world = WorldModel(self.scales, config.fine_world.width, config.fine_world.depth)
        self.actor, self.world, self.witness = actor, world, self.world
        self.to(self.scales.state_mean.device)
        return actor, world

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor], config: Config) -> "Generator":
        statistics = {
            name.removeprefix("scales."): value for name, value in weights.items() if name.startswith("scales.")
        }
        generator = cls(Scales(statistics), config)
        if "actor.noise" in weights:
            generator.add_actor(config)
        generator.load_state_dict(weights)
        return generator
