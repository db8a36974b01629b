"""Generate an expansion's unique episodes, in blocks that survive an interruption and that ranks share."""

import math
from collections import Counter
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import numpy as np
import torch

from bgtool import console
from bgtool.backends.dispatch import Backends
from bgtool.branches import tails
from bgtool.branches.assembly import assemble
from bgtool.branches.link import Linker
from bgtool.branches.rarity import rarity_weights
from bgtool.config import Config
from bgtool.data.dataset import Dataset, Episodes
from bgtool.data.windows import returns_to_go
from bgtool.pipeline.growing import anywhere, chain_starts, grow, is_episodic
from bgtool.pipeline.learning import Fitted
from bgtool.pipeline.plan import Order, make_plan
from bgtool.ranks import Ranks
from bgtool.tensors import load_tensors, save_tensors
from bgtool.training.experience import Experience

BLOCK_CHAINS = {"cpu": 128, "cuda": 2048}
BLOCK_ROWS = {"cpu": 20_000, "cuda": 400_000}  # Short chains come in larger blocks.
FEWEST_CHAINS = 8  # to try before concluding that none gets through
MOST_EFFORT = 4  # Generation stops once it has tried this many times the links that were planned.
GOOD_QUANTILE = 0.75
TALLY = "tally."


@dataclass(frozen=True)
class Harvest:
    episodes: Episodes
    weights: np.ndarray  # for repeats; 0 for a chain that is no better than the recordings
    tally: Counter[str]
    blocked_errors: list[float]  # for each dropped chain: the δ that its last link needed


class Harvester:
    def __init__(
        self, dataset: Dataset, fitted: Fitted, config: Config, backends: Backends, work: Path, ranks: Ranks
    ) -> None:
        self.config, self.history, self.device = config, config.denoiser.history, backends.device
        self.work, self.ranks, self.anchors = work, ranks, fitted.anchors
        self.by_actor = fitted.models.actor is not None
        self.plan = make_plan(config, fitted.calibration, len(dataset), is_episodic(dataset), self.by_actor)
        self.experience = Experience(dataset, fitted.calibration.gamma, self.device)
        self.linker = Linker(*fitted, config.branches, backends)
        if config.branches.chained and fitted.calibration.is_trusted:
            self.starts = chain_starts(dataset, self.experience, fitted.models)
        else:  # Doubtful branches are spread thin, so that they outweigh the recorded rows nowhere.
            self.starts = anywhere(self.experience, max(self.plan.prefix - 1, 0))
        self.episode_ends, self.episode_returns = dataset.episode_ends, dataset.episode_returns
        self.recorded_returns = returns_to_go(dataset.rewards, self.episode_ends)
        self.tally, self.blocked_errors = Counter[str](), list[float]()

    def harvest(self) -> Harvest:
        episodes = self._fill(self.plan.chains)
        whole = len(episodes.starts)
        if self.plan.stops_short:
            episodes = tails.by_recorded_ratio(episodes, self._value, self.recorded_returns, self.experience.returns)
        elif self.plan.openings.rows and whole:
            openings = tails.like_whole_chains(self._fill(self.plan.openings), self._value, episodes)
            episodes = Episodes.joined([episodes, openings])
        weights = np.ones(len(episodes.starts))
        if len(weights) > whole:
            points = self.linker.scales.in_reaches(torch.from_numpy(episodes.observations).to(self.device))
            weights = rarity_weights(points, episodes.lengths, self.anchors, np.arange(len(weights)) >= whole)
        if self.config.branches.chained:
            weights *= self._improve(episodes)
        return Harvest(episodes, weights, self.tally, self.blocked_errors)

    def _improve(self, episodes: Episodes) -> np.ndarray:
        if not self.by_actor:
            return episodes.returns > self._recorded_from(episodes.source_row[episodes.starts])
        # From mid-episode any chain would beat what is left of the recording, so it must match the best whole ones.
        good = np.quantile(self.episode_returns, GOOD_QUANTILE)
        return (episodes.returns >= good) & (episodes.returns > self.episode_returns.min())

    def _recorded_from(self, rows: np.ndarray) -> np.ndarray:
        """What the recording earned from each row, in no more steps than a chain may take."""
        ends = self.episode_ends[np.searchsorted(self.episode_ends, rows, "right")]
        beyond = rows + self.linker.calibration.episode_limit
        return self.recorded_returns[rows] - self.recorded_returns[np.minimum(beyond, ends - 1)] * (beyond < ends)

    @torch.no_grad()
    def _value(self, states: np.ndarray) -> np.ndarray:
        return self.linker.models.value.value(torch.from_numpy(states).to(self.device)).cpu().numpy()

    def _fill(self, order: Order) -> Episodes:
        """The first chains, by number, that give the order's rows."""
        size = max(BLOCK_CHAINS[self.device.type], BLOCK_ROWS[self.device.type] // order.length)
        most_links = MOST_EFFORT * math.ceil(order.rows / min(self.config.branches.keep_steps, order.length))
        parts, tally, rows = list[Episodes](), Counter[str](), 0
        count = max(math.ceil(order.rows / order.length), FEWEST_CHAINS)
        while True:
            numbers = range(tally["chains"], tally["chains"] + count)
            blocks = [numbers[start : start + size] for start in range(0, count, size)]
            self.ranks.each(partial(self._grow_missing, order, list(self.ranks.share(blocks))))
            for stored in (load_tensors(self._path(order, block)) for block in blocks):
                parts.append(Episodes(*(stored[field.name].numpy() for field in fields(Episodes))))
                tally.update({key.removeprefix(TALLY): int(stored[key]) for key in stored if key.startswith(TALLY)})
                self.blocked_errors += stored["blocked_errors"].tolist()
            rows = sum(map(len, parts))
            if not 0 < rows < order.rows or tally["links"] + tally["failed_links"] >= most_links:
                break
            # Make up for dropped and terminated chains, with a few more to spare another round.
            count = min(math.ceil(1.1 * (order.rows - rows) * tally["chains"] / rows), 10 * tally["chains"]) + 2
        self.tally.update(tally)
        episodes = Episodes.joined(parts)
        surplus = episodes.starts[episodes.starts >= order.rows]
        return episodes.rows(slice(surplus[0])) if len(surplus) else episodes

    def _grow_missing(self, order: Order, blocks: list[range]) -> None:
        missing = [block for block in blocks if not self._path(order, block).exists()]
        total, left = (sum(map(len, some)) * order.length for some in (blocks, missing))
        stream = self.config.seed, order.name
        with console.progress(order.name, total, total - left) as advance:
            for block in missing:
                chains, rows, tally = grow(
                    self.linker, self.experience, self.starts, stream, block, self.history, order.length, advance
                )
                episodes = assemble(chains, self.history, self.plan.prefix, rows)
                stored = {name: torch.from_numpy(column) for name, column in vars(episodes).items()}
                stored |= {TALLY + name: torch.tensor(count) for name, count in tally.items()}
                stored["blocked_errors"] = chains.blocked_error[chains.lengths == 0]
                save_tensors(self._path(order, block), stored)

    def _path(self, order: Order, block: range) -> Path:
        return self.work / f"{order.name}-{block.start}-{block.stop}.safetensors"
