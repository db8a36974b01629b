"""The recorded rows that chains may start from."""

import torch
from torch import Tensor

from bgtool.data.dataset import Dataset
from bgtool.errors import BgtoolError
from bgtool.models.value import ValueFunction
from bgtool.randomness import golden_places, repeated
from bgtool.training.experience import Experience, evenly
from bgtool.training.places import regions

MOST_STARTS = 200_000
OPENING_STEPS = 20
LONGEST_STAGGER, UNSTAGGERED = 60, 0.2
REGIONS, FEW_STARTS, NEAREST_SHARE = 512, 5, 0.25


def is_episodic(dataset: Dataset) -> bool:
    """Whether episodes begin at resets, as against being pieces of one long run."""
    return len(dataset.resets) > max(dataset.timeouts.sum() / 4, 1)


def anywhere(experience: Experience, behind: int = 0) -> Tensor:
    rows = experience.rows(ahead=1, behind=behind)
    if len(rows) == 0:
        raise BgtoolError(
            f"No unbroken run of the data has {behind + 2} rows. Lower denoiser.history in a --config file."
        )
    return evenly(rows, MOST_STARTS)


def beginnings(experience: Experience) -> Tensor:
    """The recorded resets, where the data shows them. Otherwise the openings of its episodes, and any row."""
    dataset = experience.dataset
    if is_episodic(dataset):
        resets = torch.from_numpy(dataset.resets).to(experience.device)
        if len(usable := resets[(experience.ahead[resets] > 0) & experience.modelled[resets]]):
            return usable
    firsts = torch.from_numpy(dataset.episode_ends - dataset.episode_lengths).to(experience.device)
    openings = (
        (firsts[:, None] + torch.arange(OPENING_STEPS, device=firsts.device)).flatten().clamp_max(len(dataset) - 1)
    )
    openings = evenly(openings[(experience.ahead[openings] > 0) & experience.modelled[openings]], MOST_STARTS)
    return torch.cat([openings, evenly(anywhere(experience), max(len(openings) // 2, 1))])


def staggered(firsts: Tensor, experience: Experience) -> Tensor:
    """Most of these rows moved on a little. Chains that all set off in step let a DT take the timestep for a clock."""
    shares = torch.from_numpy(golden_places(0, len(firsts))).to(firsts.device)
    delays = LONGEST_STAGGER * (shares - UNSTAGGERED).relu() / (1 - UNSTAGGERED)
    return firsts + torch.minimum(delays.long(), (experience.ahead[firsts] - 1) // 2)


@torch.no_grad()
def across_places(rows: Tensor, experience: Experience, value: ValueFunction) -> Tensor:
    """With a table of places, these rows with repeats: evenly from every place, and more from those that V rates worse.

    Chains from the far places pass the near ones anyway.
    """
    if not value.scales.charted:
        return rows
    states = experience.steps.states[rows]
    order = value.level(states).argsort(descending=True, stable=True)
    cells = regions(value.scales, states[order], REGIONS)
    weights = 1 / (torch.bincount(cells)[cells] + FEW_STARTS)
    return repeated(rows[order], weights * (NEAREST_SHARE + weights.cumsum(0) / weights.sum()), MOST_STARTS)
