"""The one place that chooses a method."""

from bgtool.methods.actor.method import ActorChains
from bgtool.methods.diffusion.method import DiffusionChains
from bgtool.methods.method import Method
from bgtool.methods.paper import Paper
from bgtool.methods.steered.bridges import Bridges
from bgtool.methods.steered.closed_loop import ClosedLoop
from bgtool.methods.workshop import Workshop

METHODS: dict[str, type[Method]] = {  # The first that applies is used.
    "paper": Paper,
    ClosedLoop.name: ClosedLoop,
    Bridges.name: Bridges,
    "actor": ActorChains,
    "diffusion": DiffusionChains,
}


def fit_method(workshop: Workshop) -> tuple[str, Method]:
    name = next(name for name, method in METHODS.items() if method.applies(workshop))
    return name, METHODS[name].fit(workshop)
