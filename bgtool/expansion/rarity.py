"""Weights that even out how often episodes show each part of the state space."""

import numpy as np
import torch
from torch import Tensor

from bgtool.models.scales import Scales
from bgtool.training.places import regions

REGIONS = 512
ROUNDS = 3
PRIOR_ROWS = 20  # Keeps a region that a single step touches from counting as precious.
HEAVIEST = 6.0
ROWS_AT_ONCE = 1 << 14


def regions_of(scales: Scales, states: Tensor, anchors: Tensor) -> np.ndarray:
    """Equal cells of the table of places, or without one, the sets of states that are nearest to one anchor."""
    if scales.charted:
        return regions(scales, states, REGIONS).numpy()
    chunks = scales.in_reaches(states).split(ROWS_AT_ONCE)
    return torch.cat([torch.cdist(chunk, anchors[:REGIONS]).argmin(1) for chunk in chunks]).cpu().numpy()


def rarity_weights(regions: np.ndarray, lengths: np.ndarray, weighted: np.ndarray) -> np.ndarray:
    """One weight for each episode: 1, or where `weighted` more the rarer its states are, with a mean of 1.

    Chains funnel into the same few places, and a DT that is trained by row would hardly learn the others.
    Each round is a step of EM towards equal rows in each of the `regions` that the rows lie in.
    """
    episodes, weights = np.repeat(np.arange(len(lengths)), lengths), np.ones(len(lengths))
    for _ in range(ROUNDS):
        crowding = np.bincount(regions, weights[episodes]) + PRIOR_ROWS
        weights *= np.bincount(episodes, 1 / crowding[regions]) / lengths
        weights /= weights.mean()
    capped = np.minimum(weights, HEAVIEST * weights[weighted].mean())
    return np.where(weighted, capped / capped[weighted].mean(), 1.0)
