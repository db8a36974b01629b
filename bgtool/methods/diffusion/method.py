"""Where the physics is nearly exact, the denoiser plans each link and V ranks its variants."""

import math
from typing import Self

from torch import Tensor

from bgtool.branches.candidates import Gate, Proposer
from bgtool.branches.denoising import source_name
from bgtool.branches.gates import TrustGate
from bgtool.branches.operations import Operations
from bgtool.config import BranchConfig, Config
from bgtool.data.dataset import Dataset, Episodes
from bgtool.expansion.starts import across_places, anywhere, beginnings, is_episodic
from bgtool.methods import constants as shared
from bgtool.methods import measuring
from bgtool.methods.actor import plain_copy
from bgtool.methods.chained import Chained
from bgtool.methods.diffusion import constants
from bgtool.methods.diffusion.proposer import Variants
from bgtool.methods.diffusion.refit import refit
from bgtool.methods.workshop import Workshop
from bgtool.models.generator import Generator, new_denoiser, new_value, new_worlds
from bgtool.models.scales import Scales
from bgtool.training.experience import Experience
from bgtool.training.world_loss import surprises


class DiffusionChains(Chained):
    @classmethod
    def applies(cls, workshop: Workshop) -> bool:
        return True

    @classmethod
    def networks(cls, scales: Scales, config: Config) -> Generator:
        value, (world, witness) = new_value(scales, config, config.value.backup_steps == 0), new_worlds(scales, config)
        return Generator(scales, value=value, denoiser=new_denoiser(scales, config), world=world, witness=witness)

    @classmethod
    def fit(cls, workshop: Workshop) -> Self:
        config, models = workshop.config, cls.networks(workshop.scales, workshop.config)
        models.world = workshop.first_world
        workshop.train(
            workshop.value_job("value", models.value, config.value.steps),
            *workshop.denoiser_jobs(models),
            workshop.world_job("witness", models.witness, config.world, surprises(models.world, workshop.experience)),
        )
        method = cls(models, workshop.anchors, workshop.calibration, workshop.reward)._with_spread(workshop)
        for number in range(1, config.value.refits + 1):
            refit(method, workshop, number)
        return method._with_delta_unit(workshop).tried(workshop)

    def _with_delta_unit(self, workshop: Workshop) -> Self:
        """The tightest that drops few chains. Where every recording is good, that is well above their errors."""
        probe = constants.FILTER_CHAINS, constants.PROBE_LENGTH, self.starts(workshop.experience)

        def dropped(unit: float, delta: float) -> float:
            tally = self.calibrated(delta_unit=unit).scout(workshop, "probe", *probe, delta=delta).tally
            return tally["dropped_chains"] / tally["chains"]

        recorded = measuring.delta_unit(self.models, workshop.experience, workshop.gamma, workshop.backends)
        unit = constants.TIGHTEST_UNIT * recorded
        if workshop.config.branches.gated:
            bearable = dropped(unit, math.inf) + constants.MOST_FILTERED
            while dropped(unit, shared.TRIAL_DELTA) > bearable:
                unit *= constants.WIDENING
        return self.calibrated(delta_unit=unit)

    def _with_spread(self, workshop: Workshop) -> Self:
        """Take the widest variants that the second world model still agrees with when nothing holds them back."""
        config, experience = workshop.config.branches, workshop.experience
        error, held_out_doubt = measuring.world_errors(self.models.world, self.models.witness, experience)
        size = shared.PROBE_CHAINS, constants.PROBE_LENGTH
        for spread in constants.SPREADS if config.spread is None else [config.spread]:
            method = self.calibrated(held_out_error=error, held_out_doubt=held_out_doubt, spread=spread)
            chains = method.scout(workshop, f"probe {spread}", *size, anywhere(experience), gated=False).chains
            doubt = measuring.typical(chains.doubts, 0.5)
            if doubt <= constants.MOST_DOUBT or not config.gated:
                break
        return method.calibrated(chain_doubt=doubt)

    def lead_over_copy(self, workshop: Workshop, chains: Episodes) -> tuple[float, float]:
        return plain_copy.lead_over_copy(self, workshop, chains)

    def proposer(self, config: BranchConfig, operations: Operations) -> Proposer:
        return Variants(self, config, operations)

    def gates(self, config: BranchConfig, operations: Operations) -> list[Gate]:
        trust = TrustGate(config.trust * shared.NEGLIGIBLE_DOUBT)
        return [*self.support_gates(config, operations, config.support_cost), trust]

    def starts(self, experience: Experience) -> Tensor:
        return across_places(beginnings(experience), experience, self.models.value)

    def wants_openings(self, dataset: Dataset) -> bool:
        """Also in one long run that never terminates, where an episode may start anywhere."""
        return super().wants_openings(dataset) or not (is_episodic(dataset) or dataset.terminals.any())

    def proposer_name(self, config: Config) -> str:
        return source_name(config.branches)

    def idle_settings(self, config: Config) -> set[str]:
        return {"fine_world", "actor"}

    def findings(self) -> dict[str, str]:
        return {"Spread of the variants": f"{self.calibration.spread:g}"} | super().findings()
