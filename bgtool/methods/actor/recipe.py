"""How an actor is made, for data that has a table of places and for data that has none."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from bgtool.data.dataset import Dataset
from bgtool.methods.actor import constants
from bgtool.methods.constants import FEW_ROWS
from bgtool.models.scales import Scales
from bgtool.models.value import ValueFunction
from bgtool.training.advantages import best_episodes_last, favouring_progress, favouring_returns, unevenness
from bgtool.training.experience import Experience


def actor_width(scales: Scales, width: int) -> int:
    return width * (constants.CHARTED_WIDTH if scales.charted else 1)


def ends_are_failures(experience: Experience) -> bool:
    """Whether there are terminals, and a few more steps would earn more than one does."""
    rewards, terminals = experience.steps[2:]
    return bool(constants.STEPS_WORTH_AN_END * rewards[~terminals].mean() > rewards[terminals].mean().relu())


@dataclass(frozen=True)
class Recipe:
    cloning: int  # multiples of the steps in the settings
    practice: float
    zeal: float  # how far the best rows are favoured, where no table tells them
    boldness: float  # the step error at which the actor may depart as far as usual
    charted: bool
    boldest: float = 1.0  # the multiple of the usual departure that no lower step error lets it pass
    sparse: bool = False
    unwarned: bool = False  # whether the rows are few, and no terminal shows how things go wrong
    lasting: bool = False  # whether the rows are few, and the best episodes last where others fail

    @classmethod
    def of(cls, scales: Scales, dataset: Dataset, limit: int) -> Self:
        # Where a few levels of reward say only whether an episode arrived, a bolder gait would gain nothing.
        sparse = len(scales.reward_levels) > 0
        practice = constants.SPARSE_PRACTICE if sparse else 1.0
        if scales.charted:
            return cls(constants.CHARTED_CLONING, practice, zeal=0.0, boldness=constants.BOLD_ERROR, charted=True)
        if sparse:
            return cls(1, practice, zeal=0.0, boldness=constants.SHOWN_ROUTE_ERROR, charted=False, sparse=True)
        zeal = unevenness(dataset)
        boldness = (1 + constants.UNEVEN_BOLDNESS * zeal) * constants.BOLD_ERROR
        unwarned = len(dataset) < FEW_ROWS and not scales.terminates
        # Where all episodes end alike, the clone has their common fault, and may have to go far to mend it.
        boldest = constants.EVEN_DEPARTURE if scales.terminates and not zeal else 1.0
        boldest = constants.UNWARNED_DEPARTURE if unwarned else boldest
        lasting = len(dataset) < FEW_ROWS and bool(scales.terminates) and best_episodes_last(dataset, limit)
        return cls(1, practice, zeal, boldness, charted=False, boldest=boldest, unwarned=unwarned, lasting=lasting)

    def is_careful(self, step_error: float) -> bool:
        """Beside a good world model the witness would only mislead. On a route, a careful actor would stand still."""
        return not self.charted and (self.unwarned or step_error > constants.POOR_ERROR)

    def follows_best_episodes(self, step_error: float) -> bool:
        """Practice in a poor world model can't mend the start of a clone that mixes several recordings' ways."""
        return self.is_careful(step_error) and not (self.unwarned or self.sparse)

    def keeps_to_track(self, step_error: float) -> bool:
        """In a good world model, free practice finds a steadier gait than the recorded one, which a DT needs."""
        return self.lasting and self.follows_best_episodes(step_error)

    def restarts_at_beginnings(self, careful: bool) -> float:
        """For each restart at one of the best rows. Every episode must get going, yet few rows show how."""
        return constants.FIRSTS * (1 + self.zeal if careful else 2 * self.zeal)

    def best_rows(self, value: ValueFunction, experience: Experience, gamma: float) -> Tensor:
        if self.charted:
            return favouring_progress(value, experience, gamma)
        return favouring_returns(value, experience, gamma, self.zeal)

    def departure(self, step_error: float) -> float:
        return constants.DEPARTURE * self.boldness / max(step_error, self.boldness / self.boldest)
