"""Measure a dataset's units and bounds."""

import numpy as np
import torch
from torch import Tensor

from bgtool.data.windows import ROWS_AT_ONCE, returns_to_go
from bgtool.models.scales import Scales
from bgtool.training.experience import Experience, evenly

SAMPLE_ROWS = 200_000
MOST_REWARD_LEVELS = 16
SLOW_SHARE = 0.35  # A slow column moves less than this share of its deviation over a branch.
SLOWEST_MULTIPLE = 2.0  # A faster one, such as a tilt, would widen their radius until walls fit inside it.
MOST_SLOW_COLUMNS = 4
FOLD = 64
UNIT_ROWS, UNIT_TOLERANCE = 1000, 1e-3
CLIPPED_SHARE = 0.001  # of the rows, on the very end of a column's range


def _or_one(scale: Tensor) -> Tensor:
    return torch.where(scale > 0, scale, 1.0)


def column_range(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's least and greatest value. Rows are folded side by side, as torch reduces narrow ones slowly."""
    whole, width = len(rows) // FOLD * FOLD, rows.shape[1]
    folded = rows[:whole].reshape(-1, FOLD * width).aminmax(dim=0) if whole else ()
    low, high = torch.cat([rows[whole:], *(extremes.view(FOLD, width) for extremes in folded)]).aminmax(dim=0)
    return low, high


def _moving_columns(experience: Experience) -> Tensor:
    states = experience.steps.states
    moving = torch.zeros_like(states[0], dtype=torch.bool)
    parts = states[:-1], states[1:], experience.ahead[:-1], experience.timeouts[:-1]
    for before, after, ahead, timeouts in zip(*(part.split(ROWS_AT_ONCE) for part in parts), strict=True):
        moving |= ((before != after) & ((ahead > 0) & ~timeouts)[:, None]).any(0)
        if moving.all():
            break
    return moving


def _reward_levels(rewards: Tensor, sample: Tensor) -> Tensor:
    if len(sample.unique()) > MOST_REWARD_LEVELS:
        return rewards[:0]
    levels = torch.cat([chunk.unique() for chunk in rewards.split(ROWS_AT_ONCE)]).unique()
    return levels if len(levels) <= MOST_REWARD_LEVELS else rewards[:0]


def _return_range(rewards: Tensor, terminals: Tensor, gamma: float) -> Tensor:
    """A terminal's reward is earned once; any other may be earned for ever."""
    repeatable, final = (torch.stack(torch.where(mask, rewards, 0).aminmax()) for mask in (~terminals, terminals))
    low, high = repeatable / (1 - gamma) + final
    return torch.stack([low.clamp_max(0), high.clamp_min(0)])


def _against_usual_reward(experience: Experience, sample: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """The return of earning for ever the reward that most rows have, if any, and each row's return beyond that.

    So a cost of 1 for each step until a goal is the same problem as a reward on the goal.
    """
    usual, dataset = sample.median(), experience.dataset
    if usual == 0 or 2 * (sample == usual).sum() <= len(sample):
        return usual * 0, experience.returns
    base = usual / (1 - gamma)
    beyond = dataset.rewards - float(usual) - np.float32(gamma * float(base)) * dataset.terminals
    return base, torch.from_numpy(returns_to_go(beyond, dataset.episode_ends, gamma)).to(experience.device)


def _unit_vectors(states: Tensor) -> Tensor:
    """(groups, S): columns whose squares always sum to 1. Any two, or three or four that stand side by side."""
    squares = states[:: max(len(states) // UNIT_ROWS, 1)].square()
    size, varies = squares.shape[1], squares.std(0, correction=0) > 10 * UNIT_TOLERANCE
    means = squares.mean(0).masked_fill(~varies, torch.nan)
    pairs = ((means[:, None] + means - 1).abs() < UNIT_TOLERANCE).triu(1).nonzero()[: 4 * size].tolist()
    runs = [list(range(first, first + count)) for count in (3, 4) for first in range(size - count + 1)]
    groups = states.new_zeros(0, size)
    for columns in pairs + runs:
        is_unit = (
            varies[columns].all() and ((squares[:, columns].sum(1) - 1).abs() < UNIT_TOLERANCE).float().mean() > 0.99
        )
        if is_unit and not groups[:, columns].any():
            groups = torch.cat([groups, states.new_zeros(1, size)])
            groups[-1, columns] = 1
    return groups


def _paying_range(experience: Experience, usual: float, reach: Tensor) -> Tensor:
    """(2, S): the range of the states that terminate or earn more than usual, widened by a branch's reach."""
    states, _, rewards, terminals = experience.steps
    parts = zip(states.split(ROWS_AT_ONCE), ((rewards > usual) | terminals).split(ROWS_AT_ONCE), strict=True)
    extremes = [torch.stack(column_range(some[pays])) for some, pays in parts if pays.any()]
    low, high = column_range(torch.cat(extremes) if extremes else states)
    return torch.stack([low - reach, high + reach])


def measure_scales(experience: Experience, horizon: int, gamma: float) -> Scales:
    steps = experience.steps
    rows = evenly(experience.rows(ahead=1), SAMPLE_ROWS)
    states, actions, rewards = (part[rows].double() for part in steps[:3])
    moving = _moving_columns(experience)
    state_std = _or_one(states.std(0, correction=0))
    changes = (experience.window(rows, lag, lag).states[:, 0] - states for lag in range(1, horizon + 1))
    change_std = torch.stack([change.square().mean(0).sqrt() for change in changes])
    change_std = torch.where(moving & (change_std > 0), change_std, state_std)
    paces = change_std[[0, -1]] / state_std  # A tilt that wobbles gets no farther in a branch than in a step.
    pace = paces[-1]
    is_slow = (pace < SLOW_SHARE) & (paces <= SLOWEST_MULTIPLE * paces.amin(1, keepdim=True)).all(0)
    by_pace = pace.argsort(stable=True)
    slow = by_pace[is_slow[by_pace]][:MOST_SLOW_COLUMNS]
    base, gains = _against_usual_reward(experience, rewards, gamma)
    reward_range = torch.stack(steps.rewards.aminmax())
    return_range = _return_range(steps.rewards, steps.terminals, gamma)
    (low, high), (action_low, action_high) = column_range(steps.states), column_range(steps.actions)
    statistics = {
        "state_mean": states.mean(0),
        "state_std": state_std,
        "state_low": low,
        "state_high": high,
        "clipped": torch.stack([(states == end).sum(0) for end in (low, high)]) > max(CLIPPED_SHARE * len(states), 2),
        "unit_vectors": _unit_vectors(states),
        "moving": moving.float(),
        "change_std": change_std,
        "slow_columns": slow,
        "slow_gain": (1 / (8 * pace[slow])).clamp(1, 4),
        "action_mean": actions.mean(0),
        "action_std": _or_one(actions.std(0, correction=0)),
        "action_low": action_low,
        "action_high": action_high,
        "reward_mean": rewards.mean(),
        # A rare reward would otherwise lie dozens of deviations out.
        "reward_std": _or_one(torch.maximum(rewards.std(correction=0), reward_range.diff()[0] / 8)),
        "reward_range": reward_range,
        "reward_levels": _reward_levels(steps.rewards, rewards),
        "paying_range": (_paying_range(experience, float(rewards.mean()), change_std[-1]) - states.mean(0)) / state_std,
        "terminates": steps.terminals.any(),
        "return_unit": _or_one(torch.maximum(gains[rows].double().std(correction=0), return_range.diff()[0] / 200)),
        "return_range": return_range,
        "return_base": base,
        "place_bounds": base.new_zeros(2, 0),
        "place_levels": base.new_zeros(0),
    }
    return Scales({name: value.float() if value.is_floating_point() else value for name, value in statistics.items()})
