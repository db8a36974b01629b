"""What `fit` does with a dataset: train the models, find how far they can be trusted, and refit the value function."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bgtool import console
from bgtool.backends.dispatch import Backends
from bgtool.branches.assembly import assemble
from bgtool.branches.calibration import Calibration
from bgtool.branches.link import Linker
from bgtool.config import Config, Network
from bgtool.data.dataset import Dataset, Episodes
from bgtool.errors import BgtoolError
from bgtool.hashing import digest
from bgtool.models.generator import Generator
from bgtool.pipeline import measuring
from bgtool.pipeline.growing import Grown, anywhere, chain_starts, grow
from bgtool.tensors import load_tensors, save_tensors
from bgtool.training.denoiser_loss import DenoiserLoss
from bgtool.training.experience import Experience
from bgtool.training.loop import Job, descend, train
from bgtool.training.soap import Soap
from bgtool.training.statistics import measure_scales
from bgtool.training.value_loss import Source, ValueLoss
from bgtool.training.world_loss import WorldLoss

HORIZONS_PER_EPISODE = 4  # γ = 1 - 4 / limit
SPREADS = (1.4, 0.7, 0.35, 0.0)
PROBE_CHAINS, PROBE_LENGTH = 64, 40
TRUSTED_ERROR = 0.04  # Above this step error or disagreement, trust falls with its square.
FAR_SCOUTS_PER_LIMIT = 3
TRIAL_CHAINS, FEWEST_SURVIVORS = 16, 0.25


class Fitted(NamedTuple):
    models: Generator
    anchors: Tensor
    calibration: Calibration


def discount(config: Config, episode_limit: int) -> float:
    return config.value.gamma or max(1 - HORIZONS_PER_EPISODE / episode_limit, 0.9)


class Learner:
    """Every step is repeatable and has a checkpoint, so a second run resumes.

    A checkpoint is named by the settings that it depends on, so fits of one dataset can share a folder of them.
    """

    def __init__(
        self, dataset: Dataset, config: Config, episode_limit: int, checkpoints: Path, log: Path, backends: Backends
    ) -> None:
        self.config, self.checkpoints, self.log = config, checkpoints, log
        self.backends, self.device = backends, backends.device
        self.dataset, self.calibration = dataset, Calibration(discount(config, episode_limit), episode_limit)
        self.experience = Experience(dataset, self.calibration.gamma, self.device)
        horizon = config.denoiser.horizon
        if len(self.experience.rows(ahead=horizon)) == 0:
            raise BgtoolError(
                f"No unbroken run in {dataset.path} has the {horizon + 1} rows that a branch needs. Rows must be in "
                "time order (`bgtool inspect` shows the split); for short episodes, lower denoiser.horizon."
            )
        scales = measure_scales(self.experience, horizon, self.calibration.gamma)
        self.models = Generator(scales, config).to(self.device)
        self.anchors, radius, slow_radius = measuring.support(
            self.models, self.experience, config.branches.anchors, backends
        )
        self.calibration = replace(self.calibration, support_radius=radius, slow_radius=slow_radius)

    def learn(self) -> Fitted:
        config, models = self.config, self.models
        refits = config.value.refits if config.branches.chained else 0
        recorded = Source(self.experience, config.value.batch, config.value.tau)
        value = ValueLoss(models.value, [recorded], config.value, self.calibration.gamma)
        jobs = [self._job("value", value, config.value)]
        if config.branches.diffusion:
            denoiser = DenoiserLoss(models.denoiser, models.scales, self.experience, config.denoiser)
            jobs.append(self._job("denoiser", denoiser, config.denoiser))
        if models.world is not None:
            jobs.append(self._job("world", WorldLoss(models.world, self.experience, config.world.batch), config.world))
        train(jobs, self.device)

        if models.witness is not None:
            witness = WorldLoss(models.witness, self.experience, config.world.batch, watched=models.world)
            train([self._job("witness", witness, config.world)], self.device)
            self._find_trust()
        else:
            error = measuring.denoiser_error(models, self.experience, config, self.backends)
            self.calibration = replace(self.calibration, held_out_error=error)
        # A value function learns nothing true from chains that can't be trusted.
        for number in range(1, refits + 1 if self.calibration.is_trusted else 0):
            self._refit(number)
        unit = measuring.delta_unit(models, self.experience, self.calibration.gamma, self.backends)
        self.calibration = replace(self.calibration, delta_unit=unit)
        if config.branches.chained and config.branches.gated:
            self._find_reach()
        return Fitted(models, self.anchors, self.calibration)

    def _job(self, name: str, loss: ValueLoss | DenoiserLoss | WorldLoss, config: Network, steps: int = 0) -> Job:
        optimizer = Soap(loss.model.parameters(), torch.tensor(config.learning_rate, device=self.device))
        return Job(
            name,
            loss,
            optimizer,
            lambda: descend(optimizer, loss()),
            steps or config.steps,
            config.learning_rate,
            self.config.seed,
            self._checkpoint(name),
            self.log,
        )

    def _checkpoint(self, name: str) -> Path:
        config = self.config
        first_value = config.value.model_dump(
            exclude={
                "refits",
                "refit_steps",
                "refit_share",
                "refit_tau",
                "refit_recorded_tau",
                "scouts",
                "scout_length",
            }
        )
        scouting = config.branches.model_dump(exclude={"delta", "rows", "unique_rows", "openings", "length"})
        depends_on = {
            "value": first_value,
            "denoiser": config.denoiser,
            "world": config.world,
            "witness": config.world,
        }.get(name, (config.value, config.denoiser, config.world, scouting))
        shared = config.seed, self.calibration.gamma, config.denoiser.horizon, self.device.type
        return self.checkpoints / f"{name}-{digest(shared, depends_on)}.safetensors"

    def _scout(
        self,
        name: str,
        count: int,
        length: int,
        calibration: Calibration,
        starts: Tensor | None = None,
        **changes: object,
    ) -> Grown:
        """Chains that are never written: by default from all over the data. Eq. 12 is off."""
        config = self.config.branches.model_copy(update={"delta": math.inf, **changes})
        linker = Linker(self.models, self.anchors, calibration, config, self.backends)
        starts, history = anywhere(self.experience) if starts is None else starts, self.config.denoiser.history
        with console.progress(name, count * length) as advance:
            return grow(
                linker, self.experience, starts, (self.config.seed, name), range(count), history, length, advance
            )

    def _find_trust(self) -> None:
        """Take the widest variants that the second world model still agrees with when nothing holds them back."""
        config = self.config.branches
        error, held_out_doubt = measuring.world_errors(self.models, self.experience)
        for spread in SPREADS if config.spread is None else [config.spread]:
            calibration = replace(self.calibration, held_out_error=error, held_out_doubt=held_out_doubt, spread=spread)
            chains = self._scout(f"probe {spread}", PROBE_CHAINS, PROBE_LENGTH, calibration, gated=False).chains
            doubts = chains.doubts[chains.doubts > 0]
            chain_doubt = float(doubts.median()) if len(doubts) else 0.0
            if chain_doubt <= TRUSTED_ERROR or not config.gated:
                break
        trust = (TRUSTED_ERROR / max(error, chain_doubt, TRUSTED_ERROR)) ** 2 if config.gated else 1.0
        self.calibration = replace(calibration, chain_doubt=chain_doubt, trust=trust)

    def _find_reach(self) -> None:
        """Where hardly any chain gets far on the support and trust tests, trust half the distance that they do get."""
        limit, trust = self.calibration.episode_limit, self.calibration.trust
        starts = chain_starts(self.dataset, self.experience)
        length = max(math.ceil(trust * limit), self.config.denoiser.horizon)
        chains = self._scout("trial", TRIAL_CHAINS, length, self.calibration, starts).chains
        if (chains.lengths > 0).float().mean() < FEWEST_SURVIVORS:
            self.calibration = replace(self.calibration, trust=min(trust, float(chains.farthest.median()) / 2 / limit))

    def _refit(self, number: int) -> None:
        """Teach V what the chains can reach. The denoiser and the world models never see generated rows."""
        config, name = self.config.value, f"refit {number}"
        stored = self._checkpoint(f"scouts {number}")
        if not stored.exists():
            parties = {f"scouts {number}": (config.scouts, config.scout_length)}
            if number > 1:  # Far scouts crowd into the places that every chain must pass, where V must be right.
                length = math.ceil(self.calibration.episode_limit / FAR_SCOUTS_PER_LIMIT)
                parties[f"far scouts {number}"] = math.ceil(config.scouts * config.scout_length / 2 / length), length
            grown = [self._scout(party, *size, self.calibration) for party, size in parties.items()]
            episodes = Episodes.joined(
                [assemble(chains, self.config.denoiser.history, 0, rows) for chains, rows, _ in grown]
            )
            save_tensors(stored, {key: torch.from_numpy(array) for key, array in vars(episodes).items()})
        rounds = [load_tensors(self._checkpoint(f"scouts {earlier}")) for earlier in range(1, number + 1)]
        scouts = Episodes(**{key: torch.cat([each[key] for each in rounds]).numpy() for key in rounds[0]})
        sources = [Source(self.experience, config.batch, config.tau)]
        if not scouts.timeouts.all():
            generated = math.ceil(config.refit_share * config.batch)
            experience = Experience(self._as_dataset(scouts), self.calibration.gamma, self.device)
            sources = [
                Source(self.experience, config.batch - generated, config.refit_recorded_tau),
                Source(experience, generated, config.refit_tau),
            ]
        loss = ValueLoss(self.models.value, sources, config, self.calibration.gamma)
        train([self._job(name, loss, config, config.refit_steps)], self.device)

    def _as_dataset(self, episodes: Episodes) -> Dataset:
        ends = episodes.terminals | episodes.timeouts
        columns = episodes.observations, episodes.actions, episodes.rewards, episodes.terminals, episodes.timeouts
        return Dataset(*columns, ~ends, np.ones_like(ends), np.flatnonzero(np.roll(ends, 1)), self.dataset.path)
