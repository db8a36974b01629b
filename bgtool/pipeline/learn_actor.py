"""Fitting for branches that an actor proposes.

Actions that are planned ten steps ahead need nearly exact physics. An actor corrects each step's error instead.
"""

import math
from dataclasses import replace

from bgtool.branches.support import Support
from bgtool.pipeline import measuring
from bgtool.pipeline.growing import chain_starts
from bgtool.pipeline.learner import FAR_SCOUTS_PER_LIMIT, PROBE_CHAINS, Learner
from bgtool.training.actor_loss import CloningLoss, PracticeLoss

TRUSTED_ERROR = 0.3  # Above this step error, trust falls with its square.
ERROR_QUANTILE, DOUBT_QUANTILE = 0.98, 0.9  # δ = 0.5 passes the first share of an actor's branches.
MOST_DEPARTURE, BOLD_ERROR = 0.8, 0.05  # Above this step error the actor must stay closer to the recorded actions.
CLONING_BATCHES, CLONING_PACE = 4, 5  # Cloning's batch and learning rate, in multiples of practice's.


def learn_actor(learner: Learner) -> None:
    config, models = learner.config, learner.models
    actor, world = models.add_actor(config)
    cloning = CloningLoss(actor, learner.experience, CLONING_BATCHES * config.actor.batch)
    brisk = config.actor.model_copy(update={"learning_rate": CLONING_PACE * config.actor.learning_rate})
    learner.train(
        learner.value_job("first value", math.ceil(config.value.steps / 2)),  # Practice does the rest.
        learner.world_job("fine world", world, config.fine_world),
        learner.job("clone", cloning, brisk, config.actor.cloning_steps),
    )
    actor.noise.copy_(cloning.noise())
    error, held_out_doubt = measuring.world_errors(models, learner.experience)
    departure = config.actor.departure or MOST_DEPARTURE * BOLD_ERROR / max(error, BOLD_ERROR)
    support = Support(models.scales, learner.anchors, learner.calibration, learner.backends.support)
    practice = PracticeLoss(models, learner.experience, support, config.actor, learner.calibration.gamma, departure)
    learner.train(learner.job("actor", practice, config.actor))
    trust = learner.trust(error, TRUSTED_ERROR)
    learner.calibration = replace(learner.calibration, held_out_error=error, held_out_doubt=held_out_doubt, trust=trust)
    _calibrate_on_actor(learner)


def _calibrate_on_actor(learner: Learner) -> None:
    """V now describes the actor, whose candidates differ only by noise. So the tests catch its own outliers."""
    starts = chain_starts(learner.dataset, learner.experience, learner.models)
    length = math.ceil(learner.calibration.episode_limit / FAR_SCOUTS_PER_LIMIT)
    chains = learner.scout("probe", PROBE_CHAINS, length, learner.calibration, starts, gated=False, delta=1.0).chains
    unit = 2 * measuring.typical(chains.errors.abs(), ERROR_QUANTILE)
    learner.calibration = replace(
        learner.calibration,
        delta_unit=max(unit, measuring.least_delta_unit(learner.models.scales)),
        actor_doubt=measuring.typical(chains.doubts, DOUBT_QUANTILE),
        chain_doubt=measuring.typical(chains.doubts, 0.5),
    )
