"""Chains by number, so that each depends on nothing but its seed."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from bgtool.branches.chain import Chains, grow_chains
from bgtool.branches.link import Linker
from bgtool.errors import OUT_OF_GPU_MEMORY, BgtoolError
from bgtool.hashing import derive_seed
from bgtool.models.steps import Steps
from bgtool.randomness import subkeys, uniform
from bgtool.training.experience import Experience


class Grown(NamedTuple):
    chains: Chains
    source_rows: Tensor
    tally: Counter[str]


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
