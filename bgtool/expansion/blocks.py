"""Generate an expansion's unique episodes, in blocks that survive an interruption and that ranks share."""

import math
from collections import Counter
from dataclasses import fields
from functools import partial
from pathlib import Path

import torch

from bgtool import console
from bgtool.branches.link import Linker
from bgtool.config import Config
from bgtool.data.dataset import Episodes
from bgtool.expansion.assembly import assemble
from bgtool.expansion.growing import grow
from bgtool.expansion.lead_in import led_in
from bgtool.expansion.plan import Order, Plan
from bgtool.ranks import Ranks
from bgtool.tensors import load_tensors, save_tensors
from bgtool.training.experience import Experience

BLOCK_CHAINS = {"cpu": 512, "cuda": 2048}
BLOCK_ROWS = {"cpu": 20_000, "cuda": 400_000}  # Short chains come in larger blocks.
FEWEST_CHAINS = 8  # to try before concluding that none gets through
MOST_EFFORT = 3  # Generation stops once it has tried this many times the links that were planned.
TALLY = "tally."


class Harvester:
    """`tally` counts what became of the candidates, and `blocked_errors` has the δ that each dropped chain needed."""

    def __init__(self, linker: Linker, plan: Plan, experience: Experience, config: Config, work: Path, ranks: Ranks):
        self.linker, self.plan, self.experience, self.config = linker, plan, experience, config
        self.history, self.device, self.work, self.ranks = config.denoiser.history, experience.device, work, ranks
        self.tally, self.blocked_errors = Counter[str](), list[float]()

    def harvest(self) -> list[Episodes]:
        """The episodes of each order, or none."""
        first, *others = self.plan.orders
        episodes = self._fill(first)
        return [episodes, *map(self._fill, others)] if len(episodes) else []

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
            spent = not order.makes_up or tally["links"] + tally["failed_links"] >= most_links
            if spent or not 0 < rows < order.rows:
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
                    self.linker, self.experience, self.plan.starts, stream, block, self.history, order.length, advance
                )
                episodes = assemble(chains, self.history, self.plan.prefix, rows)
                limit = self.linker.calibration.episode_limit
                episodes = led_in(episodes, self.experience.dataset, self.plan.lead_in, limit)
                stored = {name: torch.from_numpy(column) for name, column in vars(episodes).items()}
                stored |= {TALLY + name: torch.tensor(count) for name, count in tally.items()}
                stored["blocked_errors"] = chains.blocked_error[chains.lengths == 0]
                save_tensors(self._path(order, block), stored)

    def _path(self, order: Order, block: range) -> Path:
        return self.work / f"{order.name}-{block.start}-{block.stop}.safetensors"
