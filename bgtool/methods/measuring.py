"""Measurements on recorded rows that set the units of the tests on generated ones."""

import math

import numpy as np
import torch
from torch import Tensor

from bgtool.branches import outcomes
from bgtool.branches.filter import Candidates
from bgtool.branches.operations import Operations
from bgtool.branches.replay import doubt
from bgtool.branches.sampler import noise_levels
from bgtool.config import Config
from bgtool.data.dataset import Dataset, Episodes
from bgtool.data.step_error import step_errors
from bgtool.expansion.returns import gains
from bgtool.methods.constants import ERROR_QUANTILE, FEW_ROWS, LEAST_RADIUS, SUPPORT_QUANTILE, WRONG_REWARD
from bgtool.models.generator import Generator
from bgtool.models.scales import Scales
from bgtool.models.world import WorldModel
from bgtool.randomness import seeded
from bgtool.training.experience import Experience, evenly
from bgtool.training.places import spread_over_places

SEGMENTS = 4000
SAMPLED_SEGMENTS = 256


def _median_step_error(scales: Scales, predicted: Tensor, states: Tensor, next_states: Tensor) -> float:
    before, claimed, true = (part.flatten(0, -2).double().cpu().numpy() for part in (states, predicted, next_states))
    # A column that seldom moves may stand still in all the held-out rows, which would blow its error up.
    return float(np.median(step_errors(before, claimed, true, scales.change_std[0].cpu().numpy() / 4)))


def _held_out(experience: Experience, horizon: int, most: int = SEGMENTS) -> Tensor:
    return evenly(experience.rows(ahead=horizon, held_out=True), most)


def support(scales: Scales, experience: Experience, count: int, operations: Operations) -> tuple[Tensor, float, float]:
    """Recorded states in units of a branch's reach, and how near held-out ones lie: in all columns, and in the slow."""
    chosen = spread_over_places(scales, experience, experience.rows(held_out=False), count)
    anchors, probes = (
        scales.in_reaches(experience.steps.states[rows])
        for rows in (chosen, evenly(experience.rows(held_out=True), 5 * SEGMENTS))
    )

    def radius(columns: Tensor | slice) -> float:
        distances = operations.support(anchors[:, columns], 0.0)(probes[:, columns])
        return max(float(distances.quantile(SUPPORT_QUANTILE)), LEAST_RADIUS)

    return anchors, radius(slice(None)), radius(scales.slow_columns) if scales.waves else 0.0


@torch.no_grad()
def world_errors(world: WorldModel, witness: WorldModel, experience: Experience) -> tuple[float, float]:
    """On held-out rows: the world model's step error, and the witness's mean doubt of its steps."""
    scales = world.scales
    window = experience.window(_held_out(experience, scales.horizon), 0, scales.horizon)
    states, actions = window.states[:, :-1], window.actions[:, :-1]
    predicted = world.replay(states, actions[..., None, :])[..., 1, :]
    doubts = doubt(witness, scales.features(states, actions), states, predicted)
    return _median_step_error(scales, predicted, states, window.states[:, 1:]), float(doubts.mean())


@torch.no_grad()
def wrong_rewards(models: Generator, experience: Experience, gamma: float) -> float:
    steps = experience.steps.at(_held_out(experience, 0))
    written = outcomes.learned(models, gamma, models.scales.features(steps.states, steps.actions)).rewards
    return float(((written - steps.rewards).abs() > WRONG_REWARD * models.scales.reward_std).float().mean())


@torch.no_grad()
def denoiser_error(models: Generator, experience: Experience, config: Config, operations: Operations) -> float:
    """The step error of a sampled branch's first state, which the held-out segment before it determines."""
    scales, denoiser = models.scales, models.denoiser
    rows = _held_out(experience, 1, SAMPLED_SEGMENTS)
    segments = experience.window(rows, 1 - config.denoiser.history, 0)
    shown = torch.full_like(rows, config.branches.guided, dtype=torch.bool)
    modulation = denoiser.condition_modulation(scales.condition(segments, experience.returns[rows], shown, shown))
    with seeded(config.seed, "denoiser error"):
        noise = torch.randn(len(rows), 1, scales.horizon, scales.channels, device=rows.device)
    sample = operations.sampler(denoiser, noise_levels(config.branches.sampling_steps).to(rows.device))
    branches = scales.decode(sample(modulation, noise)[:, 0], segments.states[:, -1])
    return _median_step_error(scales, branches.states[:, 0], segments.states[:, -1], experience.steps.states[rows + 1])


@torch.no_grad()
def delta_unit(models: Generator, experience: Experience, gamma: float, operations: Operations) -> float:
    """The standard deviation of Eq. 12's error over recorded segments and their recorded continuations."""
    horizon = models.scales.horizon
    rows = evenly(experience.rows(ahead=horizon), SEGMENTS)
    window, next_states = experience.window(rows, 0, horizon), experience.window(rows, 1, horizon + 1).states
    q_values = operations.for_inference(models.value).q(window, next_states, gamma)
    rewards, later_q, terminals = (
        part[:, None, 1:].contiguous() for part in (window.rewards, q_values, window.terminals)
    )
    q, reward = (part[:, 0].contiguous() for part in (q_values, window.rewards))
    candidates = Candidates(q, reward, rewards, later_q, terminals, torch.zeros_like(q[:, None]))
    errors, _ = operations.filter()(candidates, gamma, math.inf)
    return max(float(errors.std(correction=0)), _least_delta_unit(models.scales))


def own_delta_unit(scales: Scales, errors: Tensor) -> float:
    """The unit in which δ = 0.5 rejects only the outliers among branches with these errors."""
    return max(2 * typical(errors.abs(), ERROR_QUANTILE), _least_delta_unit(scales))


def _least_delta_unit(scales: Scales) -> float:
    return 1e-4 * float(scales.return_unit)


def typical(padded: Tensor, quantile: float) -> float:
    """A quantile of the values that are not padding."""
    values = padded[padded > 0]
    return float(values.quantile(quantile, interpolation="lower")) if len(values) else 0.0


def gain(chains: Episodes, dataset: Dataset, limit: int) -> tuple[float, float]:
    """What chains earn beyond the recordings from the same rows, and its standard error.

    A DT on few rows does no better than the weaker recordings, so there only that half of them counts.
    """
    if len(chains) == 0:
        return 0.0, 0.0
    gained = gains(chains, dataset, limit)
    if len(dataset) < FEW_ROWS:
        episodes = np.searchsorted(dataset.episode_ends, chains.source_row[chains.starts], "right")
        recorded = dataset.episode_returns[episodes]
        gained = gained[recorded <= np.median(recorded)]
    return mean_and_error(gained)


def mean_and_error(values: np.ndarray) -> tuple[float, float]:
    return float(values.mean()), float(values.std() / math.sqrt(max(len(values) - 1, 1)))
