"""Chains by number: where each starts, and the episode that it becomes."""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from bgtool.branches.chain import Chains, grow_chains
from bgtool.branches.link import Linker
from bgtool.data.dataset import Dataset
from bgtool.errors import OUT_OF_GPU_MEMORY, BgtoolError
from bgtool.hashing import derive_seed
from bgtool.models.generator import Generator
from bgtool.models.steps import Steps
from bgtool.randomness import subkeys, uniform
from bgtool.training.experience import Experience, evenly

MOST_STARTS = 200_000
OPENING_STEPS = 20
VALUED_STARTS = 20_000


class Grown(NamedTuple):
    chains: Chains
    source_rows: Tensor
    tally: Counter[str]


def is_episodic(dataset: Dataset) -> bool:
    """Whether episodes begin at resets, as against being pieces of one long run."""
    return len(dataset.resets) > max(dataset.timeouts.sum() / 4, 1)


def anywhere(experience: Experience, behind: int = 0) -> Tensor:
    rows = experience.rows(ahead=1, behind=behind)
    if len(rows) == 0:
        raise BgtoolError(
            f"No unbroken run of the data has {behind + 2} rows. Lower denoiser.history in a --config file."
        )
    return evenly(rows, MOST_STARTS)


@torch.no_grad()
def chain_starts(dataset: Dataset, experience: Experience, models: Generator) -> Tensor:
    """Where episodes begin. An actor also starts mid-episode, or a DT would take the timestep for a clock."""
    firsts = _beginnings(dataset, experience)
    if models.actor is None:
        return firsts
    rows = evenly(anywhere(experience), VALUED_STARTS)
    values, first_values = (
        models.value.value(experience.steps.states[some]) for some in (rows, evenly(firsts, VALUED_STARTS))
    )
    hopeful = rows[values >= torch.minimum(values.median(), first_values.min())]
    count = len(hopeful)
    return torch.cat([hopeful, evenly(firsts.repeat(math.ceil(count / len(firsts))), count)])


def _beginnings(dataset: Dataset, experience: Experience) -> Tensor:
    """The recorded resets, where the data shows them. Otherwise the openings of its episodes, and any row."""
    if is_episodic(dataset):
        resets = torch.from_numpy(dataset.resets).to(experience.device)
        if len(usable := resets[(experience.ahead[resets] > 0) & experience.modelled[resets]]):
            return usable
    firsts = torch.from_numpy(dataset.episode_ends - dataset.episode_lengths).to(experience.device)
    openings = (
        (firsts[:, None] + torch.arange(OPENING_STEPS, device=firsts.device)).flatten().clamp_max(len(dataset) - 1)
    )
    openings = evenly(openings[(experience.ahead[openings] > 0) & experience.modelled[openings]], MOST_STARTS)
    return torch.cat([openings, evenly(anywhere(experience), max(len(openings) // 2, 1))])


def grow(
    linker: Linker,
    experience: Experience,
    starts: Tensor,
    stream: tuple[object, ...],
    numbers: range,
    history: int,
    length: int,
    advance: Callable[[int], None] = lambda rows: None,
) -> Grown:
    """The chains with these numbers. Each depends only on `stream` and its number."""
    keys = subkeys(derive_seed(*stream), torch.arange(numbers.start, numbers.stop, device=starts.device))
    rows = starts[(uniform(~keys, 1)[:, 0] * len(starts)).long()]
    segments = experience.window(rows, 1 - history, 0)
    try:
        chains, tally = grow_chains(linker, segments, experience.steps.states[rows + 1], keys, length, advance)
        return Grown(chains, rows, tally)
    except torch.OutOfMemoryError:
        if len(numbers) == 1:
            raise BgtoolError(OUT_OF_GPU_MEMORY) from None
    # Outside the handler, whose traceback would keep the failed batch's tensors alive.
    torch.cuda.empty_cache()
    middle = len(numbers) // 2
    first, second = (
        grow(linker, experience, starts, stream, half, history, length, advance)
        for half in (numbers[:middle], numbers[middle:])
    )
    steps = Steps(*map(torch.cat, zip(first.chains.steps, second.chains.steps, strict=True)))
    rest = map(torch.cat, zip(first.chains[1:], second.chains[1:], strict=True))
    return Grown(Chains(steps, *rest), rows, first.tally + second.tally)
