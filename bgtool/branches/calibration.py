"""What `fit` measures on recorded rows, in order to judge generated ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Calibration:
    gamma: float
    episode_limit: int
    delta_unit: float = 1.0  # in reward units: the usual size of Eq. 12's error
    support_radius: float = 0.0
    slow_radius: float = 0.0  # the same for the slow columns alone
    held_out_error: float = 0.0  # the median step error of the world model, or without one of the denoiser
    held_out_doubt: float = 0.0  # the two world models' mean disagreement over a held-out branch
    chain_doubt: float = 0.0  # their median disagreement on chains made with `spread`
    actor_doubt: float = 0.0  # a high quantile of it on an actor's chains
    spread: float = 0.0  # of the variants' shifts, in deviations of the actions
    trust: float = 1.0  # from 0 to 1: scales the chains' length and their share of the file

    @property
    def is_trusted(self) -> bool:
        """Whether chains may teach the value function, and stand in for an episode from its start."""
        return self.trust >= 0.5
