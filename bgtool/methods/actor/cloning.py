"""An actor that copies recorded actions."""

import torch
from torch import Tensor, nn

from bgtool.methods.actor import constants
from bgtool.methods.workshop import Workshop
from bgtool.models.actor import Actor
from bgtool.models.mlp import Mlp
from bgtool.models.steps import take
from bgtool.randomness import seeded
from bgtool.training.advantages import in_best_episodes
from bgtool.training.experience import Experience, draw, evenly
from bgtool.training.loop import Job

NOISE_ROWS = 20_000
POOR_CODE = 2.0  # The input that marks a row outside the best episodes


def best_episode_rows(experience: Experience) -> tuple[Tensor, Tensor]:
    """All their rows, and those of their first steps."""
    rows = torch.from_numpy(in_best_episodes(experience.dataset)).to(experience.device).nonzero()[:, 0]
    return rows, experience.early(rows, constants.CLONED_FIRST_STEPS)


class CloningLoss(nn.Module):
    def __init__(self, actor: Actor, experience: Experience, pool: Tensor, batch: int) -> None:
        super().__init__()
        self.actor, self.model, self.steps, self.pool, self.batch = actor, actor.net, experience.steps, pool, batch

    def _inputs(self, rows: Tensor) -> Tensor:
        return self.actor.scales.features(take(self.steps.states, rows))

    def _squared_errors(self, rows: Tensor) -> Tensor:
        errors = self.actor.as_actions(self.model(self._inputs(rows))) - take(self.steps.actions, rows)
        return (errors / self.actor.scales.action_std).square().mean(0)

    def forward(self) -> Tensor:
        return self._squared_errors(draw(self.pool, self.batch)).mean()

    @torch.no_grad()
    def finish(self) -> None:
        """Once trained, give the actor its noise: what it leaves unexplained."""
        errors = self._squared_errors(evenly(self.pool, NOISE_ROWS)).sqrt()
        self.actor.noise.copy_(errors.clamp_min(constants.LEAST_NOISE) * self.actor.scales.action_std)


class BestEpisodesLoss(CloningLoss):
    """Learns from every row but copies the best episodes, since the mean of two ways to set off is neither.

    A network like the actor's is told which rows are not theirs. The actor is that network, without that input.
    """

    def __init__(self, actor: Actor, experience: Experience, pool: Tensor, batch: int, seed: int) -> None:
        super().__init__(actor, experience, pool, batch)
        net = actor.net
        with seeded(seed, "actor"):
            self.model = Mlp(net.inputs + 1, net.head.out_features, net.head.in_features, len(net.hidden), net.waves)
        self.model.to(experience.device)
        self.best, self.firsts = best_episode_rows(experience)
        self.codes = torch.full_like(experience.steps.rewards, POOR_CODE).index_fill(0, self.best, 0)[:, None]
        self.blur = constants.CLONING_BLUR * actor.scales.blur()

    def _inputs(self, rows: Tensor) -> Tensor:
        states = take(self.steps.states, rows)
        features = self.actor.scales.features(states + self.blur * torch.randn_like(states))
        return torch.cat([features, take(self.codes, rows)], -1)

    def forward(self) -> Tensor:
        best, firsts = (int(share * self.batch) for share in constants.BEST_AND_FIRST_ROWS)
        rows = draw(self.pool, self.batch - best - firsts), draw(self.best, best), draw(self.firsts, firsts)
        return self._squared_errors(torch.cat(rows)).mean()

    @torch.no_grad()
    def finish(self) -> None:
        weights, column = self.model.state_dict(), self.actor.net.inputs
        first = weights["hidden.0.weight"]
        weights["hidden.0.weight"] = torch.cat([first[:, :column], first[:, column + 1 :]], 1)
        self.actor.net.load_state_dict(weights)
        with seeded("noise"):
            super().finish()


def cloning_job(workshop: Workshop, name: str, loss: CloningLoss, multiple: int = 1) -> Job:
    config = workshop.config.actor
    brisk = config.model_copy(update={"learning_rate": constants.CLONING_PACE * config.learning_rate})
    return workshop.job(name, loss, brisk, multiple * config.cloning_steps)
