"""What the methods that chain branches in a world model share: their gates, their sizes and their weights."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from bgtool.branches.candidates import Gate
from bgtool.branches.gates import SupportGate
from bgtool.branches.operations import Operations
from bgtool.branches.support import Support
from bgtool.config import BranchConfig, Config
from bgtool.data.dataset import Dataset, Episodes
from bgtool.data.step_error import FALSE_STEP
from bgtool.expansion import tails
from bgtool.expansion.assembly import assemble
from bgtool.expansion.plan import Order, Plan
from bgtool.expansion.rarity import rarity_weights, regions_of
from bgtool.expansion.returns import gains
from bgtool.expansion.starts import is_episodic
from bgtool.methods import constants as shared
from bgtool.methods import measuring
from bgtool.methods.method import Method
from bgtool.methods.verdict import Verdict, judge
from bgtool.methods.workshop import Workshop
from bgtool.training.experience import Experience


def rows_to_add(dataset: Dataset, unique_rows: int) -> int:
    """Also a small file's chains are repeated, or a DT would learn its few recordings by heart, falls and all."""
    fewest, most = shared.ROWS_PER_ORIGINAL
    numbers = 2 * dataset.observations.shape[1] + dataset.actions.shape[1]
    handy = min(most * max(len(dataset), unique_rows), shared.HANDY_ROWS, shared.HANDY_NUMBERS // numbers)
    return max(fewest * len(dataset), unique_rows, handy)


class Chained(Method):
    @abstractmethod
    def starts(self, experience: Experience) -> Tensor: ...

    def wants_openings(self, dataset: Dataset) -> bool:
        """On a long route, whole chains show a DT too little of each place, and of how to set off from it."""
        return self.models.scales.charted

    def support(self, operations: Operations) -> Support:
        return Support(self.models.scales, self.anchors, self.calibration, operations.support)

    def support_gates(self, config: BranchConfig, operations: Operations, cost: float) -> list[Gate]:
        value = operations.for_inference(self.models.value)
        return [SupportGate(self.support(operations), shared.SUPPORT_MARGIN, cost, value)] if config.support else []

    def kept_steps(self, config: BranchConfig) -> int:
        return min(config.keep_steps, self.models.scales.horizon)

    def unique_rows(self, config: BranchConfig, rows: int) -> int:
        """How many of the `rows` to add are generated. The others are repeats."""
        return min(config.unique_rows, rows)

    def chain_weights(self, chains: Episodes) -> np.ndarray:
        """How often each whole chain is repeated, if it gains."""
        return np.ones(len(chains.starts))

    def plan(self, experience: Experience, config: Config) -> Plan:
        branches, dataset, limit = config.branches, experience.dataset, self.calibration.episode_limit
        # A reset is what evaluation starts from. Elsewhere a recorded step would only teach a step astray.
        prefix = int(is_episodic(dataset) and limit > 1)
        gets_through = self.calibration.trust >= shared.FEWEST_SURVIVORS or not branches.gated
        length = branches.length or (limit if gets_through else max(self.calibration.reach // 2, 1))
        length = min(length, limit - prefix)
        rows = branches.rows or max(rows_to_add(dataset, branches.unique_rows), prefix + length)
        unique, opening = self.unique_rows(branches, rows), math.ceil(limit / shared.OPENINGS_PER_LIMIT)
        wanted = self.wants_openings(dataset) and prefix + length == limit
        room = min(branches.openings * unique * opening, unique / 2) * wanted
        # No chain idles on a goal that ends it, so more and shorter openings show the setting off.
        if self.models.scales.charted and dataset.terminals.any():
            opening = min(opening, shared.OPENING_BRANCHES * self.models.scales.horizon)
        opening_rows = int(room / opening) * opening
        orders = Order("chains", length, unique - opening_rows), Order("openings", opening, opening_rows)
        return Plan(self.starts(experience), prefix, orders if opening_rows else orders[:1], rows, False)

    def finish(
        self, experience: Experience, plan: Plan, grown: Sequence[Episodes], value: tails.Value
    ) -> tuple[Episodes, np.ndarray]:
        episodes, whole = Episodes.joined(grown), len(grown[0].starts)
        weights = np.ones(len(episodes.starts))
        improves = gains(grown[0], experience.dataset, self.calibration.episode_limit) > 0
        # A chain that is led in stands for any reset, and need not beat the best recording.
        improves |= np.isin(grown[0].source_row[grown[0].starts], plan.lead_in)
        if len(weights) > whole:
            states = torch.from_numpy(episodes.observations).to(experience.device)
            regions = regions_of(self.models.scales, states, self.anchors)
            weights = rarity_weights(regions, episodes.lengths, np.arange(len(weights)) >= whole)
            weights[whole:] *= improves.mean()
        weights[:whole] *= improves * self.chain_weights(grown[0])
        return episodes, weights

    def verdict(self) -> Verdict:
        return judge(self.calibration, len(self.models.scales.reward_levels) > 0)

    def findings(self) -> dict[str, str]:
        return {"Trial chains that got through": f"{self.calibration.trust:.0%}"}

    def lead_over_copy(self, workshop: Workshop, chains: Episodes) -> tuple[float, float]:
        """How much more `chains` earn than a plain copy of the recordings, and its error, or 0 and 0."""
        return 0.0, 0.0

    def tried(self, workshop: Workshop) -> Self:
        """Grow a few whole chains as `expand` would, and measure the rows that are chosen."""
        experience, branches = workshop.experience, workshop.config.branches
        size, starts = (shared.TRIAL_CHAINS, self.calibration.episode_limit), self.starts(experience)
        chains, rows, _ = self.scout(workshop, "trial", *size, starts, delta=max(branches.delta, shared.TRIAL_DELTA))
        episodes = assemble(chains, workshop.config.denoiser.history, 0, rows)
        gain, gain_error = measuring.gain(episodes, experience.dataset, size[1])
        lead, lead_error = self.lead_over_copy(workshop, episodes)
        doubts = chains.doubts[chains.doubts > 0]
        return self.calibrated(
            wrong_rewards=0.0 if self.reward else measuring.wrong_rewards(self.models, experience, workshop.gamma),
            trust=float((chains.lengths > 0).float().mean()),
            reach=int(chains.farthest.median()),
            disputed_steps=float((doubts > FALSE_STEP).sum() / max(len(doubts), 1)),
            earned=float(episodes.returns.mean()) if len(episodes) else 0.0,
            gain=gain,
            gain_error=gain_error,
            lead=lead,
            lead_error=lead_error,
        )
