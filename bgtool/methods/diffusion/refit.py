"""Teach V what the chains can reach. The denoiser and the world models never see generated rows."""

import math

import numpy as np
import torch

from bgtool.data.dataset import Dataset, Episodes
from bgtool.expansion.assembly import assemble
from bgtool.expansion.starts import anywhere
from bgtool.methods import constants as shared
from bgtool.methods.method import Method
from bgtool.methods.workshop import Workshop
from bgtool.tensors import load_tensors, save_tensors
from bgtool.training.experience import Experience
from bgtool.training.places import rechart
from bgtool.training.value_loss import Source, ValueLoss


def refit(method: Method, workshop: Workshop, number: int) -> None:
    config, name = workshop.config.value, f"refit {number}"
    stored = workshop.checkpoint(f"scouts {number}")
    if not stored.exists():
        parties = {f"scouts {number}": (config.scouts, config.scout_length)}
        if number > 1:  # Far scouts crowd into the places that every chain must pass, where V must be right.
            length = math.ceil(workshop.calibration.episode_limit / shared.FAR_SCOUTS_PER_LIMIT)
            parties[f"far scouts {number}"] = math.ceil(config.scouts * config.scout_length / 2 / length), length
        grown = [method.scout(workshop, party, *size, anywhere(workshop.experience)) for party, size in parties.items()]
        episodes = Episodes.joined(
            [assemble(chains, workshop.config.denoiser.history, 0, rows) for chains, rows, _ in grown]
        )
        save_tensors(stored, {key: torch.from_numpy(array) for key, array in vars(episodes).items()})
    rounds = [load_tensors(workshop.checkpoint(f"scouts {earlier}")) for earlier in range(1, number + 1)]
    scouts = Episodes(**{key: torch.cat([each[key] for each in rounds]).numpy() for key in rounds[0]})
    sources = [Source(workshop.experience, config.batch, config.tau)]
    if not scouts.timeouts.all():
        generated = math.ceil(config.refit_share * config.batch)
        experience = Experience(_as_dataset(workshop, scouts), workshop.gamma, workshop.device)
        sources = [
            Source(workshop.experience, config.batch - generated, config.refit_recorded_tau),
            Source(experience, generated, config.refit_tau),
        ]
        if method.models.scales.charted:
            rechart(workshop.scales, [workshop.experience, experience], workshop.gamma, workshop.backends.neighbours)
    loss = ValueLoss(method.models.value, sources, config, workshop.gamma)
    workshop.train(workshop.job(name, loss, config, config.refit_steps))


def _as_dataset(workshop: Workshop, episodes: Episodes) -> Dataset:
    ends = episodes.terminals | episodes.timeouts
    columns = episodes.observations, episodes.actions, episodes.rewards, episodes.terminals, episodes.timeouts
    return Dataset(
        *columns, ~ends, np.ones_like(ends), np.flatnonzero(np.roll(ends, 1)), workshop.experience.dataset.path
    )
