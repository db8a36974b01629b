"""What the methods that chain branches in a world model share: their gates, their sizes and their weights."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from bgtool.branches.candidates import Gate
from bgtool.branches.gates import SupportGate, TrustGate
from bgtool.branches.operations import Operations
from bgtool.branches.support import Support
from bgtool.config import BranchConfig, Config
from bgtool.data.dataset import Dataset, Episodes
from bgtool.expansion import tails
from bgtool.expansion.plan import Order, Plan
from bgtool.expansion.rarity import rarity_weights
from bgtool.expansion.starts import anywhere, is_episodic
from bgtool.methods import constants as shared
from bgtool.methods.method import Method
from bgtool.methods.workshop import Workshop
from bgtool.training.experience import Experience


class Chained(Method):
    @abstractmethod
    def starts(self, experience: Experience) -> Tensor: ...

    @abstractmethod
    def wants_openings(self, dataset: Dataset) -> bool: ...

    @abstractmethod
    def improves(self, experience: Experience, episodes: Episodes) -> np.ndarray:
        """Which episodes deserve to be repeated."""

    def support(self, operations: Operations) -> Support:
        return Support(self.models.scales, self.anchors, self.calibration, operations.support)

    def gates(self, config: BranchConfig, operations: Operations) -> list[Gate]:
        usual_doubt = max(self.calibration.held_out_doubt, self.calibration.actor_doubt)
        trust = TrustGate(max(config.trust * usual_doubt, shared.NEGLIGIBLE_DOUBT))
        if not config.support:
            return [trust]
        value = operations.for_inference(self.models.value)
        return [SupportGate(self.support(operations), shared.SUPPORT_MARGIN, config.support_cost, value), trust]

    def kept_steps(self, config: BranchConfig) -> int:
        return min(config.keep_steps, self.models.scales.horizon)

    def plan(self, experience: Experience, config: Config) -> Plan:
        branches, dataset, limit = config.branches, experience.dataset, self.calibration.episode_limit
        found = self.calibration if branches.gated else replace(self.calibration, trust=1.0)
        # A reset is what evaluation starts from. Elsewhere a recorded step would only teach a step astray.
        prefix = int(is_episodic(dataset) and found.is_trusted and limit > 1)
        length = min(branches.length or max(round(limit * found.trust), config.denoiser.horizon), limit - prefix)
        share = max(shared.CHAIN_ROWS_PER_ORIGINAL * found.trust**4, shared.LEAST_SHARE)
        rows = branches.rows or max(round(len(dataset) * share), prefix + length)
        unique, stops_short = min(branches.unique_rows, rows), prefix + length < limit
        opening = math.ceil(limit / shared.OPENINGS_PER_LIMIT)
        wanted = self.wants_openings(dataset) and not stops_short
        opening_rows = int(min(branches.openings * unique, unique / 2 / opening)) * opening if wanted else 0
        orders = Order("chains", length, unique - opening_rows), Order("openings", opening, opening_rows)
        # Doubtful branches are spread thin, so that they outweigh the recorded rows nowhere.
        starts = self.starts(experience) if found.is_trusted else anywhere(experience)
        return Plan(starts, prefix, orders if opening_rows else orders[:1], rows, stops_short or opening_rows > 0)

    def finish(
        self, experience: Experience, plan: Plan, grown: Sequence[Episodes], value: tails.Value
    ) -> tuple[Episodes, np.ndarray]:
        episodes, *openings = grown
        whole = len(episodes.starts)
        if openings:
            episodes = Episodes.joined([episodes, tails.like_whole_chains(openings[0], value, episodes)])
        elif plan.estimates_tails:
            episodes = tails.by_recorded_ratio(episodes, value, experience.recorded_returns, experience.returns)
        weights = np.ones(len(episodes.starts))
        if len(weights) > whole:
            points = self.models.scales.in_reaches(torch.from_numpy(episodes.observations).to(experience.device))
            weights = rarity_weights(points, episodes.lengths, self.anchors, np.arange(len(weights)) >= whole)
        return episodes, weights * self.improves(experience, episodes)

    def findings(self) -> dict[str, str]:
        return {
            "World models' disagreement on chains": f"{self.calibration.chain_doubt:.2%}",
            "Trust, from 0 to 1": f"{self.calibration.trust:.2f}",
        }

    def with_reach(self, workshop: Workshop) -> Self:
        """Where hardly any chain gets far on the support and trust tests, trust half the distance that they do get."""
        limit, trust = self.calibration.episode_limit, self.calibration.trust
        length = max(math.ceil(trust * limit), workshop.config.denoiser.horizon)
        starts = self.starts(workshop.experience)
        chains = self.scout(workshop, "trial", shared.TRIAL_CHAINS, length, starts, gated=True).chains
        if (chains.lengths > 0).float().mean() >= shared.FEWEST_SURVIVORS:
            return self
        return self.calibrated(trust=min(trust, float(chains.farthest.median()) / 2 / limit))


def trust_at(error: float, trusted: float) -> float:
    return (trusted / max(error, trusted)) ** 2
