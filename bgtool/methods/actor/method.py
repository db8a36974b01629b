"""Actions that are planned ten steps ahead need nearly exact physics. An actor corrects each step's error instead."""

import copy
import math
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from bgtool.branches.candidates import Gate, Proposer
from bgtool.branches.gates import TrustGate
from bgtool.branches.operations import Operations
from bgtool.branches.support import Support
from bgtool.config import BranchConfig, Config
from bgtool.data.dataset import Dataset, Episodes
from bgtool.expansion.lead_in import with_lead_in
from bgtool.expansion.plan import Plan
from bgtool.expansion.starts import across_places, anywhere, beginnings, staggered
from bgtool.methods import constants as shared
from bgtool.methods import measuring
from bgtool.methods.actor import constants, plain_copy
from bgtool.methods.actor.cloning import BestEpisodesLoss, CloningLoss, cloning_job
from bgtool.methods.actor.practice import PracticeLoss
from bgtool.methods.actor.proposer import NoisyRollouts
from bgtool.methods.actor.recipe import Recipe, actor_width, ends_are_failures
from bgtool.methods.actor.track import Track
from bgtool.methods.chained import Chained
from bgtool.methods.workshop import Workshop
from bgtool.models.actor import Actor
from bgtool.models.generator import Generator, new_value, new_worlds
from bgtool.models.scales import Scales
from bgtool.models.world import WorldModel
from bgtool.randomness import repeated, seeded
from bgtool.training.advantages import pace_weights
from bgtool.training.experience import Experience, evenly
from bgtool.training.loop import Job


def _variant(job: Job, name: str, applies: bool) -> Job:
    """Another form of a job needs a checkpoint of its own."""
    return replace(job, checkpoint=job.checkpoint.with_stem(f"{job.checkpoint.stem}-{name}")) if applies else job


class ActorChains(Chained):
    @classmethod
    def applies(cls, workshop: Workshop) -> bool:
        """Also where only arriving counts: the denoiser's chains cut corners too finely for a DT to follow far.

        And where only lasting does: V's refits learn too slowly how long a chain could last.
        """
        scales = workshop.scales
        turns_on_ends = bool(scales.terminates) and (scales.charted or ends_are_failures(workshop.experience))
        return not workshop.is_exact or (turns_on_ends and math.isfinite(workshop.config.actor.above_error))

    @classmethod
    def networks(cls, scales: Scales, config: Config) -> Generator:
        """A finer world model makes the states, and the first one checks them."""
        with seeded(config.seed, "actor"):
            actor = Actor(scales, actor_width(scales, config.actor.width), config.actor.depth)
        with seeded(config.seed, "fine world"):
            world = WorldModel(scales, config.fine_world.width, config.fine_world.depth, config.fine_world.norm)
        value, witness = new_value(scales, config, with_q=False), new_worlds(scales, config)[0]
        return Generator(scales, value=value, world=world, witness=witness, actor=actor)

    @classmethod
    def fit(cls, workshop: Workshop) -> Self:
        config, experience = workshop.config, workshop.experience
        models = cls.networks(workshop.scales, config)
        models.witness = workshop.first_world
        first_value = new_value(workshop.scales, config, config.value.backup_steps == 0).to(workshop.device)
        workshop.train(workshop.value_job("first value", first_value, math.ceil(config.value.steps / 2)))
        models.value.v_net = first_value.v_net  # A Q of the recorded actions would not describe the actor.
        recipe = Recipe.of(workshop.scales, experience.dataset, workshop.calibration.episode_limit)
        best = recipe.best_rows(first_value, experience, workshop.gamma)
        workshop.train(cls._fine_world_job(workshop, models.world, best))
        error, held_out_doubt = measuring.world_errors(models.world, models.witness, experience)

        lesson = models.actor, experience, best, constants.CLONING_BATCHES * config.actor.batch
        follows_best = recipe.follows_best_episodes(error)
        cloning = BestEpisodesLoss(*lesson, config.seed) if follows_best else CloningLoss(*lesson)
        workshop.train(_variant(cloning_job(workshop, "clone", cloning, recipe.cloning), "best", follows_best))
        cloning.finish()
        cloned = cls(models, workshop.anchors, workshop.calibration, workshop.reward).calibrated(
            held_out_error=error, held_out_doubt=held_out_doubt
        )
        careful = recipe.is_careful(error)
        method = cloned._practised(workshop, recipe, best, careful)
        # The witness's word against so many steps says that the actor has found the world model's errors.
        if not (careful or recipe.charted) and method.calibration.disputed_steps > constants.MOST_DISPUTES:
            return cloned._practised(workshop, recipe, best, careful=True)
        return method

    def _practised(self, workshop: Workshop, recipe: Recipe, best: Tensor, careful: bool) -> Self:
        config, models = workshop.config.actor, copy.deepcopy(self.models)
        error = self.calibration.held_out_error
        track = Track(workshop) if recipe.keeps_to_track(error) else None
        rows = track.restarts() if track else best
        firsts, count = beginnings(workshop.experience), int(recipe.restarts_at_beginnings(careful) * len(rows))
        pool = torch.cat([rows, repeated(firsts, torch.ones(len(firsts)), count)])
        departure = config.departure or recipe.departure(error)
        practice = PracticeLoss(models, workshop, pool, departure, careful, recipe.follows_best_episodes(error), track)
        job = workshop.job("actor", practice, config, math.ceil(recipe.practice * config.steps))
        workshop.train(_variant(job, "careful", careful))
        return replace(self, models=models).calibrated(tracked=track is not None)._with_bearable_noise(workshop)

    def _with_bearable_noise(self, workshop: Workshop) -> Self:
        """The noise is halved while that doubles what chains earn. That of random data would topple any actor."""
        best, least = self._with_own_units(workshop).tried(workshop), constants.LEAST_NOISE * workshop.scales.action_std
        can_fail = ends_are_failures(workshop.experience)
        while can_fail and 2 * best.calibration.reach < best.calibration.episode_limit:
            models = copy.deepcopy(best.models)
            models.actor.noise.copy_(torch.maximum(models.actor.noise / 2, least))
            calmer = replace(self, models=models)._with_own_units(workshop).tried(workshop)
            if calmer.calibration.earned <= 2 * abs(best.calibration.earned):
                break
            best = calmer
        return best

    @staticmethod
    def _fine_world_job(workshop: Workshop, world: WorldModel, best: Tensor) -> Job:
        """It is brief where the physics is easy. Where rows are plenty, it dwells on those that the actor copies."""
        config, experience = workshop.config.fine_world, workshop.experience
        focus = best[~experience.held_out[best] & (experience.ahead[best] > 0)]
        plenty = len(experience.dataset) >= shared.FEW_ROWS and len(focus) > 0
        steps = math.ceil(config.steps * (constants.EXACT_STEPS if workshop.is_exact else 1))
        return workshop.world_job("fine world", world, config, (focus, constants.FOCUS) if plenty else None, steps)

    def _with_own_units(self, workshop: Workshop) -> Self:
        """V now describes the actor, whose candidates differ only by noise. So the tests catch its own outliers."""
        starts = self.starts(workshop.experience)
        length = math.ceil(self.calibration.episode_limit / shared.FAR_SCOUTS_PER_LIMIT)
        chains = self.scout(workshop, "probe", shared.PROBE_CHAINS, length, starts, gated=False, delta=1.0).chains
        return self.calibrated(
            delta_unit=measuring.own_delta_unit(self.models.scales, chains.errors),
            actor_doubt=measuring.typical(chains.doubts, constants.DOUBT_QUANTILE),
            chain_doubt=measuring.typical(chains.doubts, 0.5),
        )

    def lead_over_copy(self, workshop: Workshop, chains: Episodes) -> tuple[float, float]:
        """Only where a DT has rows enough to become such a copy."""
        rivalled = self._has_rivals and len(workshop.experience.dataset) >= shared.FEW_ROWS
        return plain_copy.lead_over_copy(self, workshop, chains) if rivalled else (0.0, 0.0)

    def proposer(self, config: BranchConfig, operations: Operations) -> Proposer:
        return NoisyRollouts(self, config, operations)

    def support(self, operations: Operations) -> Support:
        roomy = replace(self.calibration, support_radius=constants.LEEWAY * self.calibration.support_radius)
        return Support(self.models.scales, self.anchors, roomy, operations.support)

    def gates(self, config: BranchConfig, operations: Operations) -> list[Gate]:
        """The witness is the weaker model, so its doubt of a single step is mostly its own error."""
        usual = max(self.calibration.held_out_doubt, self.calibration.actor_doubt, shared.NEGLIGIBLE_DOUBT)
        return [*self.support_gates(config, operations, 0.0), TrustGate(config.trust * usual, on_average=True)]

    @torch.no_grad()
    def starts(self, experience: Experience) -> Tensor:
        """Mid-episode too, or a DT would take the timestep for a clock."""
        value, rows = self.models.value, evenly(anywhere(experience), constants.VALUED_STARTS)
        firsts = across_places(beginnings(experience), experience, value)
        if self._has_rivals:
            return torch.cat([rows, repeated(firsts, torch.ones(len(firsts)), len(rows))])
        promise, first_promise = (
            value.promise(experience.steps.states[some]) for some in (rows, evenly(firsts, constants.VALUED_STARTS))
        )
        hopeful = across_places(
            rows[promise >= torch.minimum(promise.median(), first_promise.quantile(0.1))], experience, value
        )
        count = len(hopeful)
        firsts = evenly(firsts.repeat(math.ceil(count / len(firsts))), count)
        return torch.cat([hopeful, firsts if value.scales.charted else staggered(firsts, experience)])

    @property
    def _has_rivals(self) -> bool:
        """Whether recordings compete with chains in an episode's first part, where a DT settles on whom it follows.

        Chains then set off just as those do, and also show the way on from any of their states.
        """
        scales = self.models.scales
        return not (scales.charted or len(scales.reward_levels))

    def plan(self, experience: Experience, config: Config) -> Plan:
        plan, found = super().plan(experience, config), self.calibration
        unsure = len(experience.dataset) < shared.FEW_ROWS and found.held_out_error > constants.POOR_ERROR
        whole = plan.prefix + plan.orders[0].length == found.episode_limit
        led = self._has_rivals and unsure and not found.tracked and plan.prefix and whole
        return with_lead_in(plan, experience, self.models.scales, found.episode_limit) if led else plan

    def wants_openings(self, dataset: Dataset) -> bool:
        """Otherwise not for a gait. Openings earn what failed recordings do, and a DT would take to standing."""
        return self._has_rivals or (super().wants_openings(dataset) and not self._walks_a_route)

    @property
    def _walks_a_route(self) -> bool:
        return self.models.scales.charted and self.calibration.held_out_error > constants.GAIT_ERROR

    def unique_rows(self, config: BranchConfig, rows: int) -> int:
        """More for a gait on a route, or a DT learns the noise of a few hundred chains before it learns the way."""
        more = min(constants.ROUTE_SURPLUS * config.unique_rows, rows // constants.FEWEST_ROUTE_REPEATS)
        return max(super().unique_rows(config, rows), more * self._walks_a_route)

    def chain_weights(self, chains: Episodes) -> np.ndarray:
        """A chain that dithers has the more rows for it, and they would teach a DT to stand."""
        if self._walks_a_route:
            return pace_weights(self.models.value, chains, self.calibration.gamma)
        return super().chain_weights(chains)

    def proposer_name(self, config: Config) -> str:
        return "actor"

    def idle_settings(self, config: Config) -> set[str]:
        return {"value.refits", "branches.variants", "branches.diffusion"}
