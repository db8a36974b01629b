"""Fitting for branches that the denoiser proposes: its models, how far to trust them, and V's refits."""

import math
from dataclasses import replace

import numpy as np
import torch

from bgtool.branches.assembly import assemble
from bgtool.data.dataset import Dataset, Episodes
from bgtool.pipeline import measuring
from bgtool.pipeline.learner import FAR_SCOUTS_PER_LIMIT, PROBE_CHAINS, Learner
from bgtool.tensors import load_tensors, save_tensors
from bgtool.training.denoiser_loss import DenoiserLoss
from bgtool.training.experience import Experience
from bgtool.training.value_loss import Source, ValueLoss

SPREADS = (1.4, 0.7, 0.35, 0.0)
PROBE_LENGTH = 40
TRUSTED_ERROR = 0.04  # Above this step error or disagreement, trust falls with its square.


def learn_diffusion(learner: Learner) -> None:
    config, models = learner.config, learner.models
    jobs = [learner.value_job("value", config.value.steps)]
    if config.branches.diffusion:
        denoiser = DenoiserLoss(models.denoiser, models.scales, learner.experience, config.denoiser)
        jobs.append(learner.job("denoiser", denoiser, config.denoiser))
    if models.witness is None:
        learner.train(*jobs)
        error = measuring.denoiser_error(models, learner.experience, config, learner.backends)
        learner.calibration = replace(learner.calibration, held_out_error=error)
        return
    learner.train(*jobs, learner.world_job("witness", models.witness, config.world, models.world))
    _find_trust(learner)
    # A value function learns nothing true from chains that can't be trusted.
    for number in range(1, config.value.refits + 1 if learner.calibration.is_trusted else 0):
        _refit(learner, number)


def _find_trust(learner: Learner) -> None:
    """Take the widest variants that the second world model still agrees with when nothing holds them back."""
    config = learner.config.branches
    error, held_out_doubt = measuring.world_errors(learner.models, learner.experience)
    for spread in SPREADS if config.spread is None else [config.spread]:
        calibration = replace(learner.calibration, held_out_error=error, held_out_doubt=held_out_doubt, spread=spread)
        chains = learner.scout(f"probe {spread}", PROBE_CHAINS, PROBE_LENGTH, calibration, gated=False).chains
        chain_doubt = measuring.typical(chains.doubts, 0.5)
        if chain_doubt <= TRUSTED_ERROR or not config.gated:
            break
    trust = learner.trust(max(error, chain_doubt), TRUSTED_ERROR)
    learner.calibration = replace(calibration, chain_doubt=chain_doubt, trust=trust)


def _refit(learner: Learner, number: int) -> None:
    """Teach V what the chains can reach. The denoiser and the world models never see generated rows."""
    config, name = learner.config.value, f"refit {number}"
    stored = learner.checkpoint(f"scouts {number}")
    if not stored.exists():
        parties = {f"scouts {number}": (config.scouts, config.scout_length)}
        if number > 1:  # Far scouts crowd into the places that every chain must pass, where V must be right.
            length = math.ceil(learner.calibration.episode_limit / FAR_SCOUTS_PER_LIMIT)
            parties[f"far scouts {number}"] = math.ceil(config.scouts * config.scout_length / 2 / length), length
        grown = [learner.scout(party, *size, learner.calibration) for party, size in parties.items()]
        episodes = Episodes.joined(
            [assemble(chains, learner.config.denoiser.history, 0, rows) for chains, rows, _ in grown]
        )
        save_tensors(stored, {key: torch.from_numpy(array) for key, array in vars(episodes).items()})
    rounds = [load_tensors(learner.checkpoint(f"scouts {earlier}")) for earlier in range(1, number + 1)]
    scouts = Episodes(**{key: torch.cat([each[key] for each in rounds]).numpy() for key in rounds[0]})
    sources = [Source(learner.experience, config.batch, config.tau)]
    if not scouts.timeouts.all():
        generated = math.ceil(config.refit_share * config.batch)
        experience = Experience(_as_dataset(learner, scouts), learner.calibration.gamma, learner.device)
        sources = [
            Source(learner.experience, config.batch - generated, config.refit_recorded_tau),
            Source(experience, generated, config.refit_tau),
        ]
    loss = ValueLoss(learner.models.value, sources, config, learner.calibration.gamma)
    learner.train(learner.job(name, loss, config, config.refit_steps))


def _as_dataset(learner: Learner, episodes: Episodes) -> Dataset:
    ends = episodes.terminals | episodes.timeouts
    columns = episodes.observations, episodes.actions, episodes.rewards, episodes.terminals, episodes.timeouts
    return Dataset(*columns, ~ends, np.ones_like(ends), np.flatnonzero(np.roll(ends, 1)), learner.dataset.path)
