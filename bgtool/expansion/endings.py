"""Recordings that are cut off on an event, such as arriving. Chains must end there too."""

from dataclasses import replace

import numpy as np

from bgtool.data.dataset import Dataset, Episodes

FEWEST_EVENTS = 5
STOPPING_SHARE = 0.8


def _stopping_rewards(dataset: Dataset) -> np.ndarray:
    """The rewards after which recordings nearly always stop, with a timeout."""
    levels, stops = np.unique(dataset.rewards[dataset.timeouts], return_counts=True)
    levels, stops = levels[stops >= FEWEST_EVENTS], stops[stops >= FEWEST_EVENTS]
    seen = np.sort(dataset.rewards[np.isin(dataset.rewards, levels)])
    return levels[stops >= STOPPING_SHARE * (seen.searchsorted(levels, "right") - seen.searchsorted(levels))]


def with_natural_ends(dataset: Dataset) -> Dataset:
    """For the models, such timeouts are terminals: nothing is known of what follows them."""
    ends = dataset.timeouts & np.isin(dataset.rewards, _stopping_rewards(dataset))
    if not ends.any():
        return dataset
    terminals, timeouts, continues = dataset.terminals | ends, dataset.timeouts & ~ends, dataset.continues & ~ends
    return replace(dataset, terminals=terminals, timeouts=timeouts, continues=continues)


def flagged_as_recorded(episodes: Episodes, dataset: Dataset) -> Episodes:
    """In the file they are timeouts again."""
    cut = episodes.terminals & (np.isin(episodes.rewards, _stopping_rewards(dataset)) | (not dataset.terminals.any()))
    return replace(episodes, terminals=episodes.terminals & ~cut, timeouts=episodes.timeouts | cut)
