"""How an actor is made, for data that has a table of places and for data that has none."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from bgtool.data.dataset import Dataset
from bgtool.methods.actor import constants
from bgtool.models.scales import Scales
from bgtool.models.value import ValueFunction
from bgtool.training.advantages import favouring_progress, favouring_returns, unevenness
from bgtool.training.experience import Experience


def actor_width(scales: Scales, width: int) -> int:
    return width * (constants.CHARTED_WIDTH if scales.charted else 1)


@dataclass(frozen=True)
class Recipe:
    cloning: int  # multiples of the steps in the settings
    practice: float
    zeal: float  # how far the best rows are favoured, where no table tells them
    boldness: float  # the step error up to which the actor may depart in full
    least_noise: float  # the share of the actor's noise that is written where the world model is exact
    careful: bool  # whether practice guards against falls in every way. On a route, an actor would then stand still.

    @classmethod
    def of(cls, scales: Scales, dataset: Dataset) -> Self:
        # Where a few levels of reward say only whether an episode arrived, a bolder gait would gain nothing.
        sparse = len(scales.reward_levels) > 0
        practice = constants.SPARSE_PRACTICE if sparse else 1.0
        if scales.charted:
            return cls(
                constants.CHARTED_CLONING,
                practice,
                zeal=0.0,
                boldness=constants.BOLD_ERROR,
                least_noise=1.0,
                careful=False,
            )
        if sparse:
            return cls(1, practice, zeal=0.0, boldness=constants.SHOWN_ROUTE_ERROR, least_noise=1.0, careful=True)
        zeal = unevenness(dataset)
        boldness = (1 + constants.UNEVEN_BOLDNESS * zeal) * constants.BOLD_ERROR
        return cls(1, practice, zeal, boldness, constants.LEAST_WRITTEN_NOISE, careful=True)

    @property
    def restarts_at_beginnings(self) -> float:
        """For each restart at one of the best rows. Every episode must get going, yet few rows show how."""
        return constants.FIRSTS * (1 + self.zeal) * self.careful

    def best_rows(self, value: ValueFunction, experience: Experience, gamma: float) -> Tensor:
        if value.scales.charted:
            return favouring_progress(value, experience, gamma)
        return favouring_returns(value, experience, gamma, self.zeal)

    def written_noise(self, step_error: float) -> float:
        """Noise must cover what the world model gets wrong. Any more takes chains away from the gait that a DT has."""
        return min(max(step_error / constants.NOISY_ERROR, self.least_noise), 1.0)

    def departure(self, step_error: float) -> float:
        return constants.MOST_DEPARTURE * self.boldness / max(step_error, self.boldness)
