"""The recorded rows, and the chains, that are worth copying."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from bgtool.data.dataset import Dataset, Episodes
from bgtool.models.value import ValueFunction
from bgtool.randomness import repeated
from bgtool.training.backup import Backup, backup
from bgtool.training.experience import Experience, evenly

JUDGED_ROWS, ROWS_AT_ONCE = 400_000, 20_000
ROWS_PER_ODDS = 60  # The more rows there are, the more of them can be spared.
EVEN_SPREAD, MIXED_SPREAD = 0.5, 0.9
GOOD_PACE, PACE_BLUR = 0.55, 0.07  # Standing still is 0, and the table's own pace 1.
ANY_ROW, LEAST_WAITING = 1e-3, 1e-6
BEST_SHARE = 0.3  # of the rows
WHOLE_EPISODE = 0.9  # of the limit: files often lack an episode's last rows.


def unevenness(dataset: Dataset) -> float:
    """From 0 where the poor episodes earn half of what the good ones do, to 1 where they earn a tenth."""
    poor, good = np.quantile(
        dataset.episode_returns, (0.1, 0.9), weights=dataset.episode_lengths, method="inverted_cdf"
    )
    return float(np.interp((good - poor) / (max(abs(good), abs(poor)) or 1), (EVEN_SPREAD, MIXED_SPREAD), (0, 1)))


def _judged(experience: Experience, horizon: int, gamma: float) -> tuple[Tensor, Iterator[Backup]]:
    rows = evenly(experience.rows(ahead=1, or_terminal=True), JUDGED_ROWS)
    return rows, (backup(experience, some, horizon, gamma) for some in rows.split(ROWS_AT_ONCE))


@torch.no_grad()
def favouring_returns(value: ValueFunction, experience: Experience, gamma: float, zeal: float) -> Tensor:
    """Rows with repeats: the higher the return that one leads to, the more. With no `zeal` they are all alike."""
    rows, backups = _judged(experience, value.scales.horizon, gamma)
    if zeal == 0:
        return rows
    returns = torch.cat([each.earned + each.discount * value.value(each.later_states) for each in backups])
    keenness = zeal * math.log(max(len(rows) / ROWS_PER_ODDS, 1))
    weights = (keenness * torch.linspace(-1, 0, len(rows))).exp()
    return repeated(rows[returns.argsort(stable=True)], weights, JUDGED_ROWS)


@torch.no_grad()
def favouring_progress(value: ValueFunction, experience: Experience, gamma: float) -> Tensor:
    """Rows with repeats, nearly all of which get on through the table of places at a good share of its pace."""
    rows, backups = _judged(experience, value.scales.horizon, gamma)
    moves = ((each.states, each.earned, each.discount, each.later_states) for each in backups)
    paces = torch.cat([_pace(value, gamma**value.scales.horizon, *move) for move in moves])
    return repeated(rows, ((paces - GOOD_PACE) / PACE_BLUR).sigmoid() + ANY_ROW, JUDGED_ROWS)


@torch.no_grad()
def pace_weights(value: ValueFunction, chains: Episodes, gamma: float) -> np.ndarray:
    """Near 1 for a chain that gets on through the table of places faster than most rows do, and near 0 if slower."""
    columns = chains.observations, chains.rewards, np.float32(gamma) * ~chains.terminals, chains.next_observations
    chunks = (torch.from_numpy(column).to(value.scales.return_base.device).split(ROWS_AT_ONCE) for column in columns)
    steps = torch.cat([_pace(value, gamma, *move) for move in zip(*chunks, strict=True)]).cpu().double()
    paces = np.add.reduceat(steps.numpy(), chains.starts) / chains.lengths
    usual = np.quantile(paces, 0.5, weights=chains.lengths, method="inverted_cdf")
    return torch.from_numpy((paces - usual) / PACE_BLUR).sigmoid().numpy() + ANY_ROW


def _pace(
    value: ValueFunction, patience: float, states: Tensor, earned: Tensor, discount: Tensor, later: Tensor
) -> Tensor:
    """Of moves from `states` to `later` ones. `patience` is the discount on one that doesn't terminate."""
    here, there = value.of_place(states), earned + discount * value.of_place(later)
    waiting = (1 - patience) * (here - value.scales.return_base)
    return 1 + (there - here) / waiting.clamp_min(LEAST_WAITING * value.scales.return_unit)


def best_episodes_last(dataset: Dataset, limit: int) -> bool:
    """Whether most of their rows are in episodes that go on to the limit. One that was cut short shows nothing."""
    lengths = np.repeat(dataset.episode_lengths, dataset.episode_lengths)
    return bool(np.median(lengths[in_best_episodes(dataset)]) >= WHOLE_EPISODE * limit)


def in_best_episodes(dataset: Dataset) -> np.ndarray:
    """For each row, whether its episode is among those that earn the most."""
    returns, lengths = dataset.episode_returns, dataset.episode_lengths
    return np.repeat(returns >= np.quantile(returns, 1 - BEST_SHARE, weights=lengths, method="inverted_cdf"), lengths)
