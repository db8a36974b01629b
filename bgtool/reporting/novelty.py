"""The generated rows that are farthest from every recorded one."""

from typing import NamedTuple

import numpy as np
import torch

from bgtool.data.dataset import Dataset
from bgtool.envs.replay import sample_rows

ANCHORS, SEARCHED, HELD_OUT, FINALISTS, SHOWN = 100_000, 5000, 2000, 100, 10
ANCHORS_AT_ONCE = 2048
FOLDS = 10


class Novelty(NamedTuple):
    rows: np.ndarray  # farthest first
    distances: np.ndarray
    nearest: np.ndarray  # each one's nearest recorded row
    columns: np.ndarray  # the column of state and action in which the two differ most
    searched: int
    usual: float  # the 99th percentile of held-out recorded rows' distances
    unusual_share: float  # of the searched rows, those beyond `usual`


def least_familiar(original: Dataset, dataset: Dataset, generated: np.ndarray) -> Novelty:
    """A sample of each side is searched, and the finalists are then measured against all recorded rows."""

    def raw(rows: np.ndarray) -> np.ndarray:
        return np.hstack([dataset.observations[rows], dataset.actions[rows]]).astype(np.float64)

    def points(rows: np.ndarray) -> np.ndarray:
        return (raw(rows) - mean) / unit

    def search(rows: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        queries = torch.from_numpy(points(rows))
        blocks = np.array_split(anchors, -(-len(anchors) // ANCHORS_AT_ONCE))
        found = [torch.cdist(queries, torch.from_numpy(points(block))).min(1) for block in blocks]
        distances, best = torch.stack([each.values for each in found]).min(0)
        nearest = np.stack([block[each.indices.numpy()] for block, each in zip(blocks, found, strict=True)])
        return distances.numpy(), nearest[best.numpy(), np.arange(len(rows))]

    # Whole episodes are held out, since a row's neighbours in time are always near it.
    lengths = original.episode_lengths
    held_out = np.repeat(np.arange(len(lengths)) % FOLDS == 0, lengths)
    if len(lengths) < FOLDS:
        held_out = np.arange(len(original)) < len(original) / FOLDS
    anchors = sample_rows(~held_out, ANCHORS)
    mean, deviation = raw(anchors).mean(0), raw(anchors).std(0)
    unit = np.where(deviation > 0, deviation, 1) * np.sqrt(len(mean))
    usual = float(np.quantile(search(sample_rows(held_out, HELD_OUT), anchors)[0], 0.99))
    searched = sample_rows(generated, SEARCHED)
    rough, _ = search(searched, anchors)

    ranked = searched[np.argsort(-rough)]
    last_rows = dataset.episode_ends[np.searchsorted(dataset.episode_ends, ranked, "right")] - 1
    _, firsts = np.unique(raw(last_rows), axis=0, return_index=True)  # An episode's repeats end as it does.
    finalists = ranked[np.sort(firsts)[:FINALISTS]]
    distances, nearest = search(finalists, np.arange(len(original)))
    shown = np.argsort(-distances)[:SHOWN]
    rows, nearest = finalists[shown], nearest[shown]
    columns = np.abs(points(rows) - points(nearest)).argmax(1)
    return Novelty(rows, distances[shown], nearest, columns, len(searched), usual, float(np.mean(rough > usual)))
