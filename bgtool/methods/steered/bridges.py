"""Short branches from one recording to another. Most rows of an added episode, and all its terminals, are recorded."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from bgtool.backends.dispatch import Backends
from bgtool.branches.candidates import Branches, Gate, Proposer
from bgtool.branches.link import Linker
from bgtool.branches.operations import Operations
from bgtool.branches.replay import complete, doubt
from bgtool.config import BranchConfig, Config
from bgtool.data.dataset import Episodes
from bgtool.errors import NothingPassed
from bgtool.expansion import tails
from bgtool.expansion.assembly import assemble
from bgtool.expansion.plan import Order, Plan
from bgtool.expansion.routes import Routes
from bgtool.expansion.starts import anywhere
from bgtool.hashing import derive_seed
from bgtool.methods import constants as shared
from bgtool.methods import measuring
from bgtool.methods.steered import constants
from bgtool.methods.steered.aiming import Landings, corrected, offsets
from bgtool.methods.steered.method import Steered
from bgtool.methods.verdict import Verdict, judge
from bgtool.methods.workshop import Workshop
from bgtool.models.generator import Generator
from bgtool.models.scales import Scales
from bgtool.models.steps import Steps
from bgtool.models.world import WorldModel
from bgtool.training.experience import Experience


@dataclass(frozen=True)
class LandingGate:
    """The last step claims a recorded state, so the world model that made the other steps must agree with it."""

    world: WorldModel
    limit: float
    name: str = "missed"

    def __call__(self, branches: Branches) -> tuple[Tensor, float]:
        last = branches.steps.at(slice(None), slice(None), -1)
        features = self.world.scales.features(last.states, last.actions)
        miss = doubt(self.world, features, last.states, branches.next_states[:, :, -1])
        return ~(miss <= self.limit), 0.0


class Recordings(NamedTuple):
    landings: Landings
    config: Config


@dataclass(frozen=True)
class Bridges(Steered):
    """An expansion generates the bridges alone, and `finish` routes episodes over them."""

    name = "bridges"
    recordings: Recordings | None = None

    @classmethod
    def sizes(cls, scales: Scales) -> tuple[int, int]:
        return min(constants.BRIDGE_STEPS, scales.horizon), scales.state_size

    @classmethod
    def lessons(cls, workshop: Workshop, models: Generator) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        states, steps = workshop.experience.steps.states, models.denoiser.horizon
        pool = workshop.experience.rows(ahead=steps)
        return pool, lambda rows: offsets(models.scales, states[rows], states[rows + steps], steps)

    @classmethod
    def fit(cls, workshop: Workshop) -> Self:
        return (
            cls.trained(workshop)
            .with_recordings(workshop.experience, workshop.config, workshop.backends)
            .tried(workshop)
        )

    def with_recordings(self, experience: Experience, config: Config, backends: Backends) -> Self:
        value = backends.for_inference(self.models.value)
        landings = Landings(experience, value, self.models.denoiser.horizon, backends)
        return replace(self, recordings=Recordings(landings, config))

    def proposer(self, config: BranchConfig, operations: Operations) -> Proposer:
        assert self.recordings
        models, sample = operations.for_inference(self.models), self.sampler(config, operations)
        choose = self.recordings.landings

        def propose(segment: Steps, segment_q: Tensor, state: Tensor, keys: Tensor) -> tuple[Branches, Tensor]:
            landing = choose(state, ~keys)
            actions = sample(state, offsets(models.scales, state, landing, models.denoiser.horizon), keys, 1)[:, 0]
            actions = corrected(models.world, state, actions, landing)[:, None]
            path = torch.cat([models.world.replay(state[:, None], actions[:, :, :-1]), landing[:, None, None]], 2)
            branches, rank = complete(models, self.calibration.gamma, self.reward, path, actions)
            return branches, rank.masked_fill(branches.steps.terminals.any(-1), -math.inf)

        return propose

    def gates(self, config: BranchConfig, operations: Operations) -> list[Gate]:
        landing = LandingGate(operations.for_inference(self.models.world), config.trust * shared.NEGLIGIBLE_DOUBT)
        return [landing, *super().gates(config, operations)]

    def kept_steps(self, config: BranchConfig) -> int:
        return self.models.denoiser.horizon

    def linker(self, config: BranchConfig, operations: Operations) -> Linker:
        """A try from a new row is likelier to land than another from the same."""
        return super().linker(config.model_copy(update={"retries": 0}), operations)

    def plan(self, experience: Experience, config: Config) -> Plan:
        steps, tries = self.kept_steps(config.branches), math.ceil(config.branches.unique_rows / constants.ROWS_PER_TRY)
        order = Order("bridges", steps, tries * steps, makes_up=False)
        return Plan(anywhere(experience), 0, (order,), super().plan(experience, config).most_rows, False)

    def finish(
        self, experience: Experience, plan: Plan, grown: Sequence[Episodes], value: tails.Value
    ) -> tuple[Episodes, np.ndarray]:
        assert self.recordings
        routes = self._routes(experience, grown[0], min(self.recordings.config.branches.unique_rows, plan.most_rows))
        if len(routes) == 0:
            raise NothingPassed("No bridge leads to a better recording. Fit again without denoiser.proposer.")
        return super().finish(experience, plan, [routes], value)

    def _routes(self, experience: Experience, bridges: Episodes, rows: int) -> Episodes:
        assert self.recordings
        found, config = self.calibration, self.recordings.config
        routes = Routes(experience.dataset, bridges, found.gamma, found.episode_limit, constants.OPEN_SHARE)
        length = min(config.branches.length or found.episode_limit, found.episode_limit)
        random = np.random.default_rng(derive_seed(config.seed, "routes"))
        return routes.episodes(self.starts(experience).cpu().numpy(), rows, length, random)

    def tried(self, workshop: Workshop) -> Self:
        """`trust` is the share of tries that give a bridge. Routes over so few understate the gain."""
        experience, limit = workshop.experience, self.calibration.episode_limit
        size = constants.TRIAL_BRIDGES, self.models.denoiser.horizon
        # A finite δ that passes all, so that Eq. 12's errors are measured.
        chains, rows, _ = self.scout(workshop, "trial", *size, anywhere(experience), delta=1e30)
        bridges = assemble(chains, workshop.config.denoiser.history, 0, rows)
        routes = self._routes(experience, bridges, shared.TRIAL_CHAINS * limit) if len(bridges) else bridges
        gain, gain_error = measuring.gain(routes, experience.dataset, limit)
        return self.calibrated(
            delta_unit=measuring.own_delta_unit(self.models.scales, chains.errors),
            trust=float((chains.lengths > 0).float().mean()),
            earned=float(routes.returns.mean()) if len(routes) else 0.0,
            gain=gain,
            gain_error=gain_error,
        )

    def verdict(self) -> Verdict:
        share, usual = self.calibration.trust, judge(replace(self.calibration, trust=1.0))
        if share >= constants.FEWEST_BRIDGES:
            return Verdict(usual.verdict, [*usual.reasons, f"{share:.0%} of the trial's tries gave a bridge."])
        few = (
            f"Few bridges were found: {share:.1%} of the trial's tries landed and passed the tests. "
            "Recordings that come closer to each other would help, or leaving denoiser.proposer out."
        )
        return Verdict("skip", [few, *(usual.reasons if usual.verdict == "skip" else [])])

    def findings(self) -> dict[str, str]:
        return {"Tries that gave a bridge": f"{self.calibration.trust:.0%}"}

    def proposer_name(self, config: Config) -> str:
        return "denoiser, as bridges"

    def idle_settings(self, config: Config) -> set[str]:
        return super().idle_settings(config) | {"value.refits"}
