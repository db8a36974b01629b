"""Random numbers addressed by keys, so that they don't depend on batch, order, rank or interruption."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from bgtool.hashing import derive_seed

# SplitMix64's constants, as signed 64-bit integers.
GOLDEN, FIRST_MIX, SECOND_MIX = -0x61C8864680B583EB, -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15


@contextmanager
def seeded(*key: object) -> Iterator[None]:
    """Seed torch's generators for a block, and give the caller's state back afterwards."""
    seed, gpus = derive_seed(*key), [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        # torch.manual_seed would also leave this seed, and a formatted stack, for every device that starts later.
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


def _shift(bits: Tensor, by: int) -> Tensor:
    return (bits >> by) & ((1 << (64 - by)) - 1)


def subkeys(keys: Tensor | int, counters: Tensor) -> Tensor:
    """Output number `counters` of the SplitMix64 streams that start at `keys`."""
    bits = keys + (counters + 1) * GOLDEN
    bits = (bits ^ _shift(bits, 30)) * FIRST_MIX
    bits = (bits ^ _shift(bits, 27)) * SECOND_MIX
    return bits ^ _shift(bits, 31)


def uniform(keys: Tensor, count: int) -> Tensor:
    """(G, count) float64 values in (0, 1)."""
    return (_shift(subkeys(keys[:, None], torch.arange(count, device=keys.device)), 12).double() + 0.5) / 2**52


def normal(keys: Tensor, count: int) -> Tensor:
    return torch.special.ndtri(uniform(keys, count)).float()


def golden_places(start: int, stop: int) -> np.ndarray:
    """Points in [0, 1), of which any stretch is spread evenly and follows no period."""
    return np.arange(start, stop) * (5**0.5 - 1) / 2 % 1


def repeated(items: Tensor, weights: Tensor, count: int) -> Tensor:
    """`count` of the items, each as often as its weight says."""
    ends = weights.cpu().double().cumsum(0)
    places = torch.from_numpy(golden_places(0, count)) * ends[-1]
    return items[torch.searchsorted(ends[:-1], places).to(items.device)]
