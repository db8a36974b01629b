"""What `fit` does with a dataset: choose who proposes the branches, train the models, and try them."""

import math
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from bgtool.branches.calibration import Calibration
from bgtool.models.generator import Generator
from bgtool.pipeline import measuring
from bgtool.pipeline.growing import chain_starts
from bgtool.pipeline.learn_actor import learn_actor
from bgtool.pipeline.learn_diffusion import learn_diffusion
from bgtool.pipeline.learner import Learner

TRIAL_CHAINS, FEWEST_SURVIVORS = 16, 0.25


class Fitted(NamedTuple):
    models: Generator
    anchors: Tensor
    calibration: Calibration


def learn(learner: Learner) -> Fitted:
    config, models = learner.config, learner.models
    if models.world is not None:
        learner.train(learner.world_job("world", models.world, config.world))
    if models.world is not None and measuring.world_errors(models, learner.experience)[0] > config.actor.above_error:
        learn_actor(learner)
    else:
        learn_diffusion(learner)
        unit = measuring.delta_unit(models, learner.experience, learner.calibration.gamma, learner.backends)
        learner.calibration = replace(learner.calibration, delta_unit=unit)
    if config.branches.chained and config.branches.gated:
        _find_reach(learner)
    return Fitted(models, learner.anchors, learner.calibration)


def _find_reach(learner: Learner) -> None:
    """Where hardly any chain gets far on the support and trust tests, trust half the distance that they do get."""
    limit, trust = learner.calibration.episode_limit, learner.calibration.trust
    starts = chain_starts(learner.dataset, learner.experience, learner.models)
    length = max(math.ceil(trust * limit), learner.config.denoiser.horizon)
    chains = learner.scout("trial", TRIAL_CHAINS, length, learner.calibration, starts).chains
    if (chains.lengths > 0).float().mean() < FEWEST_SURVIVORS:
        learner.calibration = replace(
            learner.calibration, trust=min(trust, float(chains.farthest.median()) / 2 / limit)
        )
