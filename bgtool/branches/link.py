"""One link: propose branches for a batch of segments, test them, and choose the best that passes."""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from bgtool.branches.calibration import Calibration
from bgtool.branches.filter import Candidates
from bgtool.branches.operations import Operations
from bgtool.branches.sampler import noise_levels
from bgtool.branches.support import Support
from bgtool.config import BranchConfig
from bgtool.models.actor import Actor
from bgtool.models.generator import Generator
from bgtool.models.steps import Steps
from bgtool.models.world import WorldModel
from bgtool.randomness import normal

SUPPORT_MARGIN = 0.5  # A branch is rejected this share of the radius beyond it, and only penalised before that.
ACTOR_LEEWAY = 2  # times the radius: a gait that keeps its balance passes between the recorded states.
PROPOSALS_FOR_VARIANTS = 4
ACTOR_CANDIDATES = 2  # for each proposal that the denoiser would make
NEGLIGIBLE_DOUBT = 0.02  # Disagreement below this share of a typical step never counts against a branch.


class Branches(NamedTuple):
    """Leading dimensions are (G, N) for candidates and (G,) for the chosen ones."""

    steps: Steps  # H steps
    next_states: Tensor  # (..., H, S)
    doubts: Tensor  # (..., H): how far the second world model disagrees

    def at(self, *index: Tensor) -> "Branches":
        return Branches(self.steps.at(*index), self.next_states[index], self.doubts[index])


Judged = tuple[Branches, Tensor, dict[str, Tensor]]  # candidates, their rank, and those that fail each test


class Link(NamedTuple):
    branch: Branches
    found: Tensor  # (G,) bool; where false the branch is a rejected one
    error: Tensor  # (G,): Eq. 12's, in units of δ
    least_error: Tensor  # (G,): the smallest among candidates that passed the other tests


def doubt(witness: WorldModel, features: Tensor, states: Tensor, next_states: Tensor) -> Tensor:
    """The root mean square of a world model's residual on each step, in units of a typical step."""
    residual = witness.scaled_change(features) - (next_states - states) / witness.scales.change_std[0]
    return residual.square().mean(-1).sqrt()


class Linker:
    def __init__(
        self, models: Generator, anchors: Tensor, calibration: Calibration, config: BranchConfig, operations: Operations
    ) -> None:
        self.config, self.calibration = config, calibration
        self.models, self.scales = operations.for_inference(models), models.scales
        if models.actor is None:
            self.sample = operations.sampler(models.denoiser, noise_levels(config.sampling_steps).to(anchors.device))
        else:
            calibration = replace(calibration, support_radius=ACTOR_LEEWAY * calibration.support_radius)
        self.filter, self.support = operations.filter(), Support(self.scales, anchors, calibration, operations.support)
        self.proposals, self.variants = config.proposals, config.variants if config.chained else 1
        if self.variants > 1 and calibration.spread == 0:  # Where variants can't be trusted, proposals stand in.
            self.proposals, self.variants = PROPOSALS_FOR_VARIANTS * config.proposals, 1
        self.delta = config.delta * calibration.delta_unit if config.gated else math.inf
        self.doubt_limit = max(
            config.trust * max(calibration.held_out_doubt, calibration.actor_doubt), NEGLIGIBLE_DOUBT
        )

    @torch.no_grad()
    def link(
        self, segment: Steps, state: Tensor, keys: Tensor, wandering: Tensor | None = None
    ) -> tuple[Link, Counter[str]]:
        """Continue G segments from the `state` that each leads to. Also counts what became of the candidates.

        Where `wandering` (G,) is true, any passing candidate is taken, at random.
        """
        config, value = self.config, self.models.value
        segment_q = value.q(segment.at(slice(None), -1), state, self.calibration.gamma)
        if self.models.actor is None:
            branches, rank, failures = self._diffuse(segment, segment_q, state, keys)
        else:
            branches, rank, failures = self._judge(*self._act(self.models.actor, state, keys))
            # The actor has done the planning. Ranking would only pick the luckiest noise, which teaches no recovery.
            wandering = torch.ones_like(keys, dtype=torch.bool)

        tally = Counter(candidates=rank.numel())
        standing = torch.ones_like(rank, dtype=torch.bool)
        for reason, failed in ({"not_finite": ~rank.isfinite()} | (failures if config.gated else {})).items():
            tally[reason] = int((standing & failed).sum())
            standing &= ~failed
        steps = branches.steps
        unfiltered = math.isinf(config.delta)
        q_values = (
            torch.zeros_like(steps.rewards)
            if unfiltered
            else value.q(steps, branches.next_states, self.calibration.gamma)
        )
        if wandering is not None:
            rank = torch.where(wandering[:, None], normal(~keys, rank.shape[1]), rank)
        rank = rank.masked_fill(~standing, -math.inf)
        errors, best = self.filter(
            Candidates(segment_q, segment.rewards[:, -1].contiguous(), steps.rewards, q_values, steps.terminals, rank),
            self.calibration.gamma,
            self.delta,
        )
        tally["accepted"] = int((standing & (errors.abs() < self.delta)).sum())
        tally["td_filter"] = int(standing.sum()) - tally["accepted"]
        errors = torch.zeros_like(errors) if unfiltered else errors / self.calibration.delta_unit
        chosen = torch.arange(len(best), device=best.device), best.clamp_min(0)
        least_error = errors.abs().masked_fill(~standing, math.inf).amin(-1)
        return Link(branches.at(*chosen), best >= 0, errors[chosen], least_error), tally

    def _act(self, actor: Actor, state: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Paths of H + 1 states, and their actions: the actor's at each state, with noise as in the data."""
        scales, world, count = self.scales, self.models.world, ACTOR_CANDIDATES * self.config.proposals
        assert world is not None
        noise = normal(keys, scales.horizon * count * scales.action_size).view(len(keys), scales.horizon, count, -1)
        states, actions = [state[:, None].expand(-1, count, -1)], []
        for error in (noise * actor.noise * self.config.actor_noise).unbind(1):
            actions.append(scales.clip_actions(actor(states[-1]) + error))
            reached = world.step(states[-1], actions[-1])
            states.append(torch.where(scales.clipped, reached.clamp(scales.state_low, scales.state_high), reached))
        return torch.stack(states, 2), torch.stack(actions, 2)

    def _diffuse(self, segment: Steps, segment_q: Tensor, state: Tensor, keys: Tensor) -> Judged:
        scales = self.scales
        noise_shape = self.proposals, scales.horizon, scales.channels
        shift_shape = self.proposals, self.variants, 1, scales.action_size
        sizes = [math.prod(noise_shape), math.prod(shift_shape)]
        noise, shifts = normal(keys, sum(sizes)).split(sizes, -1)
        proposals = self._propose(segment, segment_q, noise.reshape(-1, *noise_shape))
        if self.config.chained:
            return self._replay(proposals, state, shifts.reshape(-1, *shift_shape))
        # The last state's successor is unknown, so it repeats.
        next_states = torch.cat([proposals.states[:, :, 1:], proposals.states[:, :, -1:]], 2)
        rank = self._worth(proposals.rewards, proposals.terminals.float(), proposals.states[:, :, -1])
        return Branches(proposals, next_states, torch.zeros_like(proposals.rewards)), rank, {}

    def _propose(self, segment: Steps, segment_q: Tensor, noise: Tensor) -> Steps:
        """Eq. 7, with Q(s_t, a_t) in place of the real return where the method is guided."""
        tokens = torch.zeros_like(noise)
        if self.config.diffusion:
            shown = torch.full_like(segment_q, self.config.guided, dtype=torch.bool)
            condition = self.scales.condition(segment, segment_q, shown, shown)
            tokens = self.sample(self.models.denoiser.condition_modulation(condition), noise)
        return self.scales.decode(tokens, segment.states[:, -1:])

    def _replay(self, proposals: Steps, state: Tensor, shifts: Tensor) -> Judged:
        """Run each proposal's actions, and shifted copies of them, through the world model."""
        scales, world = self.scales, self.models.world
        assert world is not None
        shifts = shifts * self.calibration.spread
        shifts[:, :, 0] = 0
        actions = scales.clip_actions(proposals.actions[:, :, None] + shifts * scales.action_std).flatten(1, 2)
        path = world.replay(state[:, None].expand(-1, actions.shape[1], -1), actions)
        return self._judge(path, actions, shifts.square().mean(-1).flatten(1))

    def _judge(self, path: Tensor, actions: Tensor, shift_sizes: Tensor | float = 0.0) -> Judged:
        """Give each path its rewards and terminals, its rank, and the verdicts of the support and trust tests."""
        config, scales, world, witness = self.config, self.scales, self.models.world, self.models.witness
        assert world is not None and witness is not None
        states, next_states = path[:, :, :-1], path[:, :, 1:]
        features = scales.features(states, actions)
        (rewards, logits), (other_rewards, other_logits) = world.outcome(features), witness.outcome(features)
        ending = ((logits + other_logits) / 2).sigmoid() * scales.terminates
        terminals = ending > 0.5
        agreed = (rewards + other_rewards) / 2
        written = scales.snap_rewards(torch.where(terminals, agreed[..., 1], agreed[..., 0]))
        steps = Steps(states, actions, written, terminals)
        doubts = doubt(witness, features, states, next_states)

        # The lower of two opinions keeps the ranking off rewards that one model invents.
        cautious = torch.minimum(rewards, other_rewards).clamp(*scales.reward_range)
        rank = self._worth(torch.lerp(cautious[..., 0], cautious[..., 1], ending), ending, next_states[:, :, -1])
        value, spread = self.models.value.value_and_spread(path[:, 0, 0])
        rank = rank - config.shift_cost * spread[:, None] * shift_sizes
        # A terminal's successor is never recorded, so nothing from there on can be judged.
        judged = steps.alive & ~terminals
        failures = {}
        if config.support:
            excess = self._excess(next_states, judged)
            rank = rank - config.support_cost * self.models.value.precision(value)[:, None] * excess
            failures["off_support"] = excess > SUPPORT_MARGIN
        failures["untrusted"] = (doubts * judged).sum(-1) / judged.sum(-1).clamp_min(1) > self.doubt_limit
        return Branches(steps, next_states, doubts), rank, failures

    def _excess(self, states: Tensor, judged: Tensor) -> Tensor:
        tested = [(self.scales.horizon - 1) // 2, -1]
        excess = self.support.excess(states[:, :, tested]) * judged[..., tested]
        return torch.maximum(excess.amax(-1), (self.support.slow_excess(states) * judged).amax(-1))

    def _worth(self, rewards: Tensor, ending: Tensor, last_states: Tensor) -> Tensor:
        """Discounted rewards plus the value at the end, given each step's chance of `ending` the episode."""
        carried = (self.calibration.gamma * (1 - ending)).cumprod(-1)
        earned = rewards[..., 0] + (carried[..., :-1] * rewards[..., 1:]).sum(-1)
        return earned + carried[..., -1] * self.models.value.value(last_states)
