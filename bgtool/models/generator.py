"""The networks that make branches, as one module to save and load."""

from torch import nn

from bgtool.config import Config
from bgtool.models.actor import Actor
from bgtool.models.denoiser import Denoiser
from bgtool.models.scales import Scales
from bgtool.models.value import ValueFunction
from bgtool.models.world import WorldModel
from bgtool.randomness import seeded


class Generator(nn.Module):
    """Holds the networks that its method gives it, and lacks the others."""

    value: ValueFunction
    denoiser: Denoiser
    actor: Actor
    world: WorldModel  # makes the states
    witness: WorldModel  # trained apart from it, and only checks them

    def __init__(self, scales: Scales, **networks: nn.Module) -> None:
        super().__init__()
        self.scales = scales
        for name, network in networks.items():
            self.add_module(name, network)
        self.to(scales.state_mean.device)


# Each is seeded apart, so that one network's size doesn't change another's initial weights.
def new_value(scales: Scales, config: Config, with_q: bool) -> ValueFunction:
    with seeded(config.seed, "value"):
        return ValueFunction(scales, config.value.width, config.value.depth, with_q)


def new_denoiser(scales: Scales, config: Config) -> Denoiser:
    sizes = config.denoiser
    conditions = scales.condition_size(sizes.history)
    with seeded(config.seed, "denoiser"):
        return Denoiser(scales.channels, sizes.horizon, conditions, scales.waves, sizes.width, sizes.depth, sizes.heads)


def new_worlds(scales: Scales, config: Config) -> list[WorldModel]:
    with seeded(config.seed, "world"):
        return [WorldModel(scales, config.world.width, config.world.depth) for _ in range(2)]
