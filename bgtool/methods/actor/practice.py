"""The actor's practice: doing better than the recorded actions, in the world model."""

import math

import torch
from torch import Tensor, nn

from bgtool.branches.outcomes import where_recorded
from bgtool.branches.support import Support
from bgtool.methods.actor import constants
from bgtool.methods.actor.track import Track
from bgtool.methods.workshop import Workshop
from bgtool.models.generator import Generator
from bgtool.models.steps import take, until_terminal
from bgtool.training.experience import draw, evenly
from bgtool.training.value_loss import SPREAD_WEIGHT, follow, frozen, spread_losses


class PracticeLoss(nn.Module):
    """Short rollouts in the world model. Their returns train V, and the gradients of those returns the actor.

    Each goes on from where the last ended. A price on departing from the cloned actor holds that at `departure`.
    `careful` practice has half of its rollouts in the witness, so that no gait rests on one model's errors. It weighs
    the worst rollouts most, and holds the departure's root mean square, so that no few states take it all.
    With `held`, departing costs extra in an episode's first steps, where the world model has seen little.
    With a `track`, any distance from it is a hazard.
    """

    states: Tensor
    bias: Tensor
    log_price: Tensor

    def __init__(
        self,
        models: Generator,
        workshop: Workshop,
        pool: Tensor,
        departure: float,
        careful: bool,
        held: bool = False,
        track: Track | None = None,
    ) -> None:
        super().__init__()
        self.actor, self.value, self.scales = models.actor, models.value, models.scales
        self.model = nn.ModuleList([self.actor, self.value])
        self.world, self.clone, self.target = frozen(models.world), frozen(self.actor), frozen(self.value)
        self.others = nn.ModuleList([frozen(models.witness)] if careful else [])
        self.recorded, self.pool = workshop.experience.steps.states, pool
        self.batch, self.gamma, self.departure = workshop.config.actor.batch, workshop.gamma, departure
        self.careful, self.track = careful, track
        self.support = Support(self.scales, workshop.anchors, workshop.calibration, workshop.backends.support)
        self.roll_out = workshop.backends.rollout(models.actor, models.world)
        self.sensing = constants.SENSING_NOISE * self.scales.blur()
        self.held = workshop.experience.early(pool, constants.HELD_FIRST_STEPS) if held else None
        first = evenly(self.pool, self.batch)
        self.register_buffer("states", self.recorded[first[torch.arange(self.batch) % len(first)]])
        self.register_buffer("bias", self.recorded.new_zeros(self.batch, self.scales.action_size))
        self.register_buffer("log_price", self.recorded.new_zeros(()))

    def forward(self) -> Tensor:
        follow(self.target, self.value, constants.TARGET_RATE)
        path, actions, hazards = self._roll_out()
        returns, endings = self._returns(path, actions, hazards)
        loss = self._actor_loss(path[:, 0].detach(), returns[:, 0])
        alive = until_terminal(endings > 0.5)
        loss = loss + self._value_loss(
            *(part[:, :: constants.CRITIC_STRIDE].detach() for part in (path[:, :-1], returns, alive))
        )
        with torch.no_grad():
            carried = (1 - constants.RESTARTS) * (1 - hazards).prod(-1) * (endings <= 0.5).all(-1)
            goes_on = torch.rand_like(carried) < carried
            self.states.copy_(
                torch.where(goes_on[:, None], path[:, -1], take(self.recorded, draw(self.pool, self.batch)))
            )
            for carried_on in self.states, self.bias:  # into the other world, where there are two
                carried_on.copy_(carried_on.roll(self.batch // 2 * self.careful, 0))
            self.bias.mul_(constants.BIAS_MEMORY).add_(
                torch.randn_like(self.bias), alpha=math.sqrt(1 - constants.BIAS_MEMORY**2)
            )
        return loss

    def _roll_out(self) -> tuple[Tensor, Tensor, Tensor]:
        """H + 1 states, and each step's action and hazard."""
        scales, step = self.scales, self.scales.change_std[0] * self.scales.moving
        sensing, jolts = torch.randn(2, scales.horizon, *self.states.shape, device=step.device)
        errors = self.actor.noise * torch.randn(scales.horizon, *self.bias.shape, device=step.device)
        errors += constants.ACTION_BIAS * scales.action_std * self.bias
        worlds = self.world, *self.others
        noises = self.sensing * sensing, errors, constants.STATE_NOISE * step * jolts
        shares = zip(self.states.chunk(len(worlds)), *(noise.chunk(len(worlds), 1) for noise in noises), strict=True)
        rollouts = [self.roll_out(self.actor, world, *share) for world, share in zip(worlds, shares, strict=False)]
        path, actions, reached = map(torch.cat, zip(*rollouts, strict=True))

        # Without this hazard the clamp would be a wall to lean on.
        settled = scales.clip_states(reached)
        beyond = (settled - settled.clamp(scales.state_low, scales.state_high)).abs() / scales.change_std[0]
        hazards = constants.RANGE_HAZARD * (beyond - constants.RANGE_SLACK).relu().sum(-1)
        hazards = hazards + constants.SLOW_HAZARD * self.support.slow_excess(path[:, :-1].detach())
        hazards[:, -1] += constants.SUPPORT_HAZARD * self.support.excess(path[:, -1].detach())
        if self.track:
            hazards = hazards + constants.TRACK_HAZARD * self.track.distance(path[:, 1:])
        return path, actions, hazards.clamp_max(1)

    def _returns(self, path: Tensor, actions: Tensor, hazards: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's return, and its chance of terminating."""
        scales = self.scales
        features = scales.features(path[:, :-1], actions)
        rewards, logits = where_recorded(scales, self.gamma, features, *self.world.outcome(features))
        endings = logits.sigmoid() * scales.terminates
        going_on, final = rewards.clamp(*scales.reward_range).unbind(-1)
        rewards = torch.lerp(going_on, final, endings)
        returns = [self.target.bootstrap(path[:, -1], constants.PULL)]
        lost = self.target.stalled(path[:, 0].detach(), constants.PULL, self.gamma)
        discounts = self.gamma * (1 - endings)
        for step in reversed(range(scales.horizon)):
            onward = torch.lerp(returns[-1], lost, hazards[:, step])
            returns.append(rewards[:, step] + discounts[:, step] * onward)
        return torch.stack(returns[:0:-1], 1), endings

    def _actor_loss(self, starts: Tensor, returns: Tensor) -> Tensor:
        states = torch.cat([starts, take(self.recorded, draw(self.pool, 2 * self.batch))])
        departures = self._departures(states)
        departure = departures.norm() / math.sqrt(len(states)) if self.careful else departures.mean()
        with torch.no_grad():
            values, spreads = self.target.value_and_spread(starts)
            precision = self.target.precision(values)
            unit, share = spreads + precision * (spreads / precision).mean(), self.log_price.sigmoid()
            self.log_price += constants.PRICE_RATE * (departure / self.departure).log().clamp(-1, 1)
        regrets = (values - returns) / unit
        ranks = torch.cat(
            [part.argsort().argsort() / len(part) for part in regrets.detach().chunk(len(self.others) + 1)]
        )
        weights = (self.careful * constants.CAUTION * ranks).softmax(0)
        if self.held is not None:
            firsts = take(self.recorded, draw(self.held, math.ceil(self.batch / 2)))
            departure = departure + self._departures(firsts + self.sensing * torch.randn_like(firsts)).mean()
        return torch.lerp((weights * regrets).sum(), departure, share)

    def _departures(self, states: Tensor) -> Tensor:
        return ((self.actor(states) - self.clone(states)) / self.actor.noise).square().mean(-1)

    def _value_loss(self, states: Tensor, returns: Tensor, alive: Tensor) -> Tensor:
        values, spreads = self.value.value_and_spread(states)
        precision = self.value.precision(values)
        errors = (returns - values) / precision
        return ((errors.square() + SPREAD_WEIGHT * spread_losses(spreads / precision, errors)) * alive).mean()
