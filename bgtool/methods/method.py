"""What every method gives. An instance is a fitted method, and is never changed: each step returns another."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from bgtool import console
from bgtool.backends.dispatch import Backends
from bgtool.branches.calibration import Calibration
from bgtool.branches.candidates import Gate, Proposer
from bgtool.branches.gates import Opened
from bgtool.branches.link import Linker
from bgtool.branches.operations import Operations
from bgtool.config import BranchConfig, Config
from bgtool.data.dataset import Episodes
from bgtool.data.reward_function import RewardFunction
from bgtool.expansion.growing import Grown, grow
from bgtool.expansion.plan import Plan
from bgtool.expansion.tails import Value
from bgtool.methods.verdict import Verdict
from bgtool.methods.workshop import Workshop
from bgtool.models.generator import Generator
from bgtool.models.scales import Scales
from bgtool.training.experience import Experience


@dataclass(frozen=True)
class Method(ABC):
    models: Generator
    anchors: Tensor
    calibration: Calibration
    reward: RewardFunction | None = None  # the user's, in place of the learned one

    @classmethod
    @abstractmethod
    def applies(cls, workshop: Workshop) -> bool:
        """Whether the settings and the data call for this method."""

    @classmethod
    @abstractmethod
    def networks(cls, scales: Scales, config: Config) -> Generator:
        """Untrained, for stored weights to be loaded into."""

    @classmethod
    @abstractmethod
    def fit(cls, workshop: Workshop) -> Self: ...

    @abstractmethod
    def proposer(self, config: BranchConfig, operations: Operations) -> Proposer: ...

    @abstractmethod
    def gates(self, config: BranchConfig, operations: Operations) -> list[Gate]: ...

    @abstractmethod
    def kept_steps(self, config: BranchConfig) -> int: ...

    @abstractmethod
    def plan(self, experience: Experience, config: Config) -> Plan: ...

    @abstractmethod
    def finish(
        self, experience: Experience, plan: Plan, grown: Sequence[Episodes], value: Value
    ) -> tuple[Episodes, np.ndarray]:
        """From the episodes of each order, those to write and their weights. One of weight 0 is written once."""

    @abstractmethod
    def verdict(self) -> Verdict:
        """Whether its rows should be added, from what `fit` measured."""

    @abstractmethod
    def proposer_name(self, config: Config) -> str: ...

    @abstractmethod
    def idle_settings(self, config: Config) -> set[str]:
        """The keys and tables that have no effect on this run's rows."""

    def findings(self) -> dict[str, str]:
        """What `fit` prints, beyond what it prints for every method."""
        return {}

    def with_recordings(self, experience: Experience, config: Config, backends: Backends) -> Self:
        """Called before an expansion, for a method that needs more of the data than its models hold."""
        return self

    def calibrated(self, **found: Any) -> Self:
        return replace(self, calibration=replace(self.calibration, **found))

    def linker(self, config: BranchConfig, operations: Operations) -> Linker:
        gates = self.gates(config, operations)
        return Linker(
            self.proposer(config, operations),
            gates if config.gated else [Opened(gate) for gate in gates],
            operations.filter(),
            operations.for_inference(self.models.value),
            self.calibration,
            config,
            self.kept_steps(config),
        )

    def scout(self, workshop: Workshop, name: str, count: int, length: int, starts: Tensor, **changes: object) -> Grown:
        """Chains that are never written, by default with Eq. 12 off."""
        config = workshop.config
        linker = self.linker(config.branches.model_copy(update={"delta": math.inf, **changes}), workshop.backends)
        stream, history = (config.seed, name), config.denoiser.history
        with console.progress(name, count * length) as advance:
            return grow(linker, workshop.experience, starts, stream, range(count), history, length, advance)
