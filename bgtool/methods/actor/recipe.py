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
    charted: bool

    @classmethod
    def of(cls, scales: Scales, dataset: Dataset) -> Self:
        # Where a few levels of reward say only whether an episode arrived, a bolder gait would gain nothing.
        sparse = len(scales.reward_levels) > 0
        practice = constants.SPARSE_PRACTICE if sparse else 1.0
        if scales.charted:
            return cls(constants.CHARTED_CLONING, practice, zeal=0.0, boldness=constants.BOLD_ERROR, charted=True)
        if sparse:
            return cls(1, practice, zeal=0.0, boldness=constants.SHOWN_ROUTE_ERROR, charted=False)
        zeal = unevenness(dataset)
        return cls(1, practice, zeal, (1 + constants.UNEVEN_BOLDNESS * zeal) * constants.BOLD_ERROR, charted=False)

    def is_careful(self, step_error: float) -> bool:
        """Beside a good world model the witness would only mislead. On a route, a careful actor would stand still."""
        return not self.charted and step_error > constants.POOR_ERROR

    def restarts_at_beginnings(self, careful: bool) -> float:
        """For each restart at one of the best rows. Every episode must get going, yet few rows show how."""
        return constants.FIRSTS * (1 + self.zeal if careful else 2 * self.zeal)

    def best_rows(self, value: ValueFunction, experience: Experience, gamma: float) -> Tensor:
        if self.charted:
            return favouring_progress(value, experience, gamma)
        return favouring_returns(value, experience, gamma, self.zeal)

    def departure(self, step_error: float) -> float:
        return constants.MOST_DEPARTURE * self.boldness / max(step_error, self.boldness)
