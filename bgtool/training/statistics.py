"""Measure a dataset's units and bounds."""

import torch
from torch import Tensor

from bgtool.data.windows import ROWS_AT_ONCE
from bgtool.models.scales import Scales
from bgtool.training.experience import Experience, evenly

SAMPLE_ROWS = 200_000
MOST_REWARD_LEVELS = 16
SLOW_SHARE = 0.35  # A slow column moves less than this share of its deviation over a branch.
DRIFT_EXPONENT = 0.75  # Change grows with time to the power 0.5 in a random walk, and 1 on a straight line.
MOST_SLOW_COLUMNS = 4
FOLD = 64
CLIPPED_SHARE = 0.001  # of the rows, on the very ends of a column's range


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


def measure_scales(experience: Experience, horizon: int, gamma: float) -> Scales:
    steps = experience.steps
    rows = evenly(experience.rows(ahead=1), SAMPLE_ROWS)
    states, actions, rewards = (part[rows].double() for part in steps[:3])
    moving = _moving_columns(experience)
    state_std = _or_one(states.std(0, correction=0))
    changes = (experience.window(rows, lag, lag).states[:, 0] - states for lag in range(1, horizon + 1))
    change_std = torch.stack([change.square().mean(0).sqrt() for change in changes])
    change_std = torch.where(moving & (change_std > 0), change_std, state_std)
    pace = change_std[-1] / state_std
    # A column that only sways, such as a tilt, would widen the slow columns' radius until walls fit inside it.
    pace = pace.masked_fill(change_std[-1] < horizon**DRIFT_EXPONENT * change_std[0], torch.inf)
    slow = pace.argsort(stable=True)[: min(int((pace < SLOW_SHARE).sum()), MOST_SLOW_COLUMNS)]
    reward_range = torch.stack(steps.rewards.aminmax())
    return_range = _return_range(steps.rewards, steps.terminals, gamma)
    (low, high), (action_low, action_high) = column_range(steps.states), column_range(steps.actions)
    statistics = {
        "state_mean": states.mean(0),
        "state_std": state_std,
        "state_low": low,
        "state_high": high,
        "clipped": ((states == low) | (states == high)).sum(0) > max(CLIPPED_SHARE * len(states), 2),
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
        "terminates": steps.terminals.any(),
        "return_unit": _or_one(
            torch.maximum(experience.returns[rows].double().std(correction=0), return_range.diff()[0] / 200)
        ),
        "return_range": return_range,
    }
    return Scales({name: value.float() if value.is_floating_point() else value for name, value in statistics.items()})
