"""The data's units and bounds, and the encodings that the networks see."""

import math

import torch
from torch import Tensor, nn

from bgtool.models.steps import Steps

TERMINAL_CODE = 2.0  # A terminal's value in the denoiser's last channel; other steps have 0.


class Scales(nn.Module):
    state_mean: Tensor
    state_std: Tensor
    state_low: Tensor
    state_high: Tensor
    moving: Tensor  # (S,): 0 for a column that never changes within an episode, else 1
    clipped: Tensor  # (2, S) bool: whether the env clips a column at the low end of its range, and at the high end
    unit_vectors: Tensor  # (groups, S): 1 on columns whose squares sum to 1, such as a cosine and a sine
    change_std: Tensor  # (H, S): the size of each column's change over 1 to H steps
    slow_columns: Tensor  # those that move little against their range, such as a position
    slow_gain: Tensor
    action_mean: Tensor
    action_std: Tensor
    action_low: Tensor
    action_high: Tensor
    reward_mean: Tensor
    reward_std: Tensor
    reward_range: Tensor
    reward_levels: Tensor  # empty unless rewards take few values
    paying_range: Tensor  # (2, S), normalised: where terminals and rewards above the mean were recorded
    terminates: Tensor  # whether the data has any terminal
    place_bounds: Tensor  # (2, axes), in reaches of the first slow columns: the corners of the table below
    place_levels: Tensor  # (X, Y, Z): V's output before its network's share, over those columns; or empty
    return_unit: Tensor
    return_base: Tensor  # the return that V's networks measure from
    return_range: Tensor  # the discounted returns that the rewards allow

    def __init__(self, statistics: dict[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in statistics.items():
            self.register_buffer(name, tensor)
        self.horizon, self.state_size = self.change_std.shape
        self.action_size = len(self.action_mean)
        self.waves = len(self.slow_columns)
        self.feature_size = self.waves + self.state_size
        self.channels = self.state_size + self.action_size + 2

    @property
    def charted(self) -> bool:
        """Whether there is a table of places."""
        return self.place_levels.numel() > 0

    def features(self, states: Tensor, actions: Tensor | None = None) -> Tensor:
        """An `Mlp`'s inputs: the slow columns for its waves, then the state and any action, normalised."""
        normalised = (states - self.state_mean) / self.state_std
        parts = [normalised.index_select(-1, self.slow_columns) * self.slow_gain, normalised]
        return torch.cat(parts if actions is None else [*parts, (actions - self.action_mean) / self.action_std], -1)

    def in_reaches(self, states: Tensor) -> Tensor:
        """States in units of how far each column moves over a branch, which makes distances meaningful."""
        return (states - self.state_mean) / self.change_std[-1]

    def blur(self) -> Tensor:
        """A unit for misreading each column. A position's deviation spans the map, so a branch's reach caps it."""
        return torch.minimum(self.state_std, 2 * self.change_std[-1]) * self.moving

    def as_level(self, returns: Tensor) -> Tensor:
        """Returns in the units of V's output."""
        return ((returns - self.return_base) / self.return_unit).asinh()

    def settle(self, states: Tensor) -> Tensor:
        """Predicted states within what all recorded ones keep to, or small errors add up to impossible states."""
        states = self.clip_states(states)
        if len(groups := self.unit_vectors):
            states = states * (1 + ((states.square() @ groups.T).rsqrt() - 1) @ groups)
        return states

    def clip_states(self, states: Tensor) -> Tensor:
        low, high = self.clipped
        return states.clamp(self.state_low.where(low, -math.inf), self.state_high.where(high, math.inf))

    def clip_actions(self, actions: Tensor) -> Tensor:
        return actions.clamp(self.action_low, self.action_high)

    def snap_rewards(self, rewards: Tensor) -> Tensor:
        levels = self.reward_levels
        if len(levels) == 0:
            return rewards.clamp(*self.reward_range)
        return levels[torch.bucketize(rewards.contiguous(), (levels[1:] + levels[:-1]) / 2)]

    def encode(self, steps: Steps, origin: Tensor, change_std: Tensor) -> Tensor:
        """Steps as tokens (..., T, channels), with states as offsets from `origin` (..., S)."""
        return torch.cat(
            [
                (steps.states - origin[..., None, :]) / change_std * self.moving,
                (steps.actions - self.action_mean) / self.action_std,
                ((steps.rewards - self.reward_mean) / self.reward_std)[..., None],
                TERMINAL_CODE * steps.terminals[..., None],
            ],
            -1,
        )

    def decode(self, tokens: Tensor, origin: Tensor) -> Steps:
        offsets, actions, rewards, terminals = tokens.split([self.state_size, self.action_size, 1, 1], -1)
        return Steps(
            origin[..., None, :] + offsets * self.change_std * self.moving,
            self.clip_actions(self.action_mean + actions * self.action_std),
            self.snap_rewards(self.reward_mean + rewards[..., 0] * self.reward_std),
            (terminals[..., 0] > TERMINAL_CODE / 2) & self.terminates,
        )

    def condition_size(self, history: int) -> int:
        return self.feature_size + history * self.channels + 3

    def condition(self, segment: Steps, returns: Tensor, show_history: Tensor, show_return: Tensor) -> Tensor:
        """Eq. 6 for B segments of K steps. The last step always shows; the (B,) flags can hide the rest."""
        last = segment.states[:, -1]
        lags = torch.arange(segment.rewards.shape[1] - 1, -1, -1, device=last.device)
        tokens = self.encode(segment, last, self.change_std[(lags - 1).clamp(0, self.horizon - 1)])
        tokens = tokens * (show_history[:, None] | (lags == 0))[..., None]
        extras = [show_history.float(), show_return.float(), (returns / self.return_unit).asinh() * show_return]
        return torch.cat([self.features(last), tokens.flatten(1), torch.stack(extras, -1)], -1)
