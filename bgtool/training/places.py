"""A table of values over the slow columns. A network's errors add up over a long route, and a table's don't."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from bgtool.backends.neighbours import NeighbourSearch
from bgtool.models.scales import Scales
from bgtool.training.backup import backup
from bgtool.training.experience import Experience, evenly

Search = Callable[[Tensor], NeighbourSearch]

MOST_AXES, SEGMENTS = 3, 400_000
FINEST_CELL, COARSER = 0.5, 1.25  # A cell's side is in reaches of a branch.
MOST_PLACES, MOST_NODES, ROWS_PER_PLACE = 8192, 1 << 17, 20
STEADY_REWARD, STEADY_SHARE = 0.1, 0.85  # in deviations of the rewards, and of the places
EXPLAINED_SHARE = 0.05  # of the rewards' variance
ARRIVING_SHARE, ONE_START = 0.5, 0.5  # of the recordings, and of the slow columns' deviations
TAU = 0.95
SWEEPS_PER_HORIZON = 20
NEAREST = 6
FALL = 2.0  # For each reach beyond the places, the value falls as it would over this many branches of waiting.
FAR_QUANTILE, FINEST_UNIT = 0.1, 1e-3  # of the places, and of the range of returns


def with_places(scales: Scales, experience: Experience, gamma: float, search: Search) -> Scales:
    """`scales` with a table, if the place tells the reward. Otherwise a table would average over what matters."""
    if not scales.waves or _shows_the_way(scales, experience):
        return scales
    rows = evenly(experience.rows(), SEGMENTS)
    positions = _positions(scales, experience.steps.states[rows])
    if not _tells_reward(_cells(positions)[0], experience.steps.rewards[rows], scales):
        return scales
    centres, values, side = _value_places(scales, [experience], gamma)
    # V must be as exact, against its size, in the places that are farthest from any reward.
    far = (values - scales.return_base).abs().quantile(FAR_QUANTILE)
    unit = far.clamp(FINEST_UNIT * scales.return_range.diff()[0], scales.return_unit)
    bounds = torch.stack([centres.amin(0) - 2 * side, centres.amax(0) + 2 * side])
    spans = bounds.diff(dim=0)[0]
    spacing = max(side, float(spans.prod() / MOST_NODES) ** (1 / len(spans)))
    shape = [*(spans / spacing + 1).ceil().int().tolist(), 1, 1][:MOST_AXES]
    table = {
        "place_bounds": bounds.float().to(experience.device),
        "place_levels": unit.new_zeros(shape),
        "return_unit": unit,
    }
    scales = Scales(dict(scales.named_buffers()) | table)
    _fill(scales, centres, values, side, gamma, search)
    return scales


def rechart(scales: Scales, experiences: Sequence[Experience], gamma: float, search: Search) -> None:
    """Fill the table again, from the moves in all these rows."""
    _fill(scales, *_value_places(scales, experiences, gamma), gamma, search)


def regions(scales: Scales, states: Tensor, most: int) -> Tensor:
    """Each state's number among at most so many equal cells of the slow columns, on the CPU."""
    return _cells(_positions(scales, states), most)[0]


def spread_over_places(scales: Scales, experience: Experience, rows: Tensor, count: int) -> Tensor:
    """At most `count` of the rows, as equally from every place as its rows allow."""
    if not scales.waves or len(rows) <= count:
        return evenly(rows, count)
    rows = evenly(rows, min(len(rows) - 1, max(SEGMENTS, count)))  # This also mixes their order.
    cells, order = regions(scales, experience.steps.states[rows], MOST_PLACES).sort(stable=True)
    turns = torch.arange(len(cells)) - torch.searchsorted(cells, cells)
    return rows[order[turns.argsort(stable=True)[:count]].sort().values.to(rows.device)]


def _shows_the_way(scales: Scales, experience: Experience) -> bool:
    """Whether most recordings go from one start to a terminal. They leave more room than a table's route would."""
    dataset = experience.dataset
    starts = experience.steps.states[torch.from_numpy(dataset.resets).to(experience.device)]
    spread = (starts.std(0, correction=0) / scales.state_std)[scales.slow_columns].max()
    return bool(
        np.logical_or.reduceat(dataset.terminals, dataset.resets).mean() > ARRIVING_SHARE and spread < ONE_START
    )


def _positions(scales: Scales, states: Tensor) -> Tensor:
    return scales.in_reaches(states)[..., scales.slow_columns[:MOST_AXES]].cpu().double()


def _cells(positions: Tensor, most: int = MOST_PLACES) -> tuple[Tensor, float]:
    """Each position's number among the occupied cells of the finest grid that they can fill, and that grid's side."""
    side, most = FINEST_CELL, min(most, max(len(positions) // ROWS_PER_PLACE, 2**MOST_AXES))
    while True:
        cells = torch.zeros(len(positions), dtype=torch.long)
        for column in (positions / side).floor().T:
            levels, level = column.unique(return_inverse=True)
            cells = (cells * len(levels) + level).unique(return_inverse=True)[1]
        if int(cells.max()) < most:
            return cells, side
        side *= COARSER


def _means(groups: Tensor, values: Tensor) -> Tensor:
    return torch.bincount(groups, values) / torch.bincount(groups)


def _tells_reward(cells: Tensor, rewards: Tensor, scales: Scales) -> bool:
    """Whether rewards differ between the places, and hardly within most of them."""
    rewards = rewards.cpu().double()
    within = _means(cells, (rewards - _means(cells, rewards)[cells]).square())
    steady = (within.sqrt() < STEADY_REWARD * float(scales.reward_std)).double().mean()
    return bool(steady >= STEADY_SHARE and within[cells].mean() < (1 - EXPLAINED_SHARE) * rewards.var(correction=0))


def _value_places(scales: Scales, experiences: Sequence[Experience], gamma: float) -> tuple[Tensor, Tensor, float]:
    """The centres and values of the places that rows are seen to leave, and a cell's side."""
    parts = [
        backup(each, evenly(each.rows(ahead=1, or_terminal=True), SEGMENTS), scales.horizon, gamma)
        for each in experiences
    ]
    ends = [part.states for part in parts] + [part.later_states for part in parts]
    positions = torch.cat([_positions(scales, states) for states in ends])
    cells, side = _cells(positions)
    origins, targets = cells.chunk(2)
    earned = torch.cat([part.earned for part in parts]).cpu().double()
    discount = torch.cat([part.discount for part in parts]).cpu().double()
    values = _solve(origins, targets, earned, discount, float(scales.return_range[0]), gamma**scales.horizon)
    leaving = (origins != targets) | (discount == 0)
    left = (origins[leaving] if leaving.any() else origins).unique()
    return (
        torch.stack([_means(cells, column) for column in positions.T], -1)[left],
        values[left].float().to(scales.return_base.device),
        side,
    )


def _solve(origins: Tensor, targets: Tensor, earned: Tensor, discount: Tensor, worst: float, usual: float) -> Tensor:
    """A high expectile over each place's moves. One counts by the log of its frequency, so idling hides no way on."""
    count = int(torch.maximum(origins, targets).max()) + 1
    keys, move, seen = (2 * (origins * count + targets) + (discount > 0)).unique(
        return_inverse=True, return_counts=True
    )
    origins, targets, frequency = keys // 2 // count, keys // 2 % count, seen.double().log1p()
    earned, discount, values = _means(move, earned), _means(move, discount), earned.new_full((count,), worst)
    for _ in range(math.ceil(SWEEPS_PER_HORIZON / (1 - usual))):
        backed_up = earned + discount * values[targets]
        weights = frequency * torch.where(backed_up > values[origins], TAU, 1 - TAU)
        total = torch.bincount(origins, weights, count)
        values = torch.where(total > 0, torch.bincount(origins, weights * backed_up, count) / total, worst)
    return values


def _fill(scales: Scales, centres: Tensor, values: Tensor, side: float, gamma: float, search: Search) -> None:
    """Each node of the table gets a smooth mean of the nearest places, less a fall where it lies beyond them."""
    table = scales.place_levels
    axes = [
        torch.linspace(low, high, size, device=table.device)
        for (low, high), size in zip(scales.place_bounds.T.tolist(), table.shape, strict=False)
    ]
    nodes = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1).flatten(0, -2)
    nearest, distances = search(centres.float().to(table.device))(nodes, min(NEAREST, len(centres)))
    levels = scales.as_level(values)[nearest]
    weights = (-(distances / side).square() / 2).softmax(-1)
    fall = FALL * (1 - gamma**scales.horizon) * (distances[:, 0] - side).relu()
    table.copy_(((weights * levels).sum(-1) - fall).view_as(table))
