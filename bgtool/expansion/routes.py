"""Episodes that follow recordings, and cross from one to a better one wherever a bridge is open."""

import numpy as np

from bgtool.data.dataset import Dataset, Episodes
from bgtool.data.windows import returns_to_go
from bgtool.expansion.assembly import spliced
from bgtool.expansion.returns import expected_rest

SWEEPS_PER_STEP = 2  # of the episode limit. A sweep carries values back by one bridge, and several may share a row.


class Routes:
    """`bridges` are of one length. Each leaves from the state after its source row, and ends on a recorded state.

    A route follows a recording for at least a bridge's length after each, so about half its rows or more are recorded.
    """

    def __init__(self, dataset: Dataset, bridges: Episodes, gamma: float, limit: int, open_share: float) -> None:
        self.dataset, self.bridges, self.limit, self.open_share = dataset, bridges, limit, open_share
        self.span = int(bridges.lengths[0])
        self.firsts = bridges.starts[np.argsort(bridges.source_row[bridges.starts], kind="stable")]
        self.origins = bridges.source_row[self.firsts] + 1
        self.landings = _rows_of(dataset, bridges.next_observations[self.firsts + self.span - 1])
        self.run_ends = np.flatnonzero(~dataset.continues) + 1
        self.following = self._within_run(np.arange(1, len(self.origins) + 1), self.origins)
        self.after_landing = self._first_bridge(self.landings, self.span)
        self.better = self._better(gamma)

    def _run_end(self, rows: np.ndarray) -> np.ndarray:
        return self.run_ends[np.searchsorted(self.run_ends, rows, "right")]

    def _within_run(self, numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """These bridges where they leave from the same run as `rows`. One past the last bridge stands for none."""
        return np.where(
            np.append(self.origins, len(self.dataset))[numbers] < self._run_end(rows), numbers, len(self.origins)
        )

    def _first_bridge(self, rows: np.ndarray, after: int) -> np.ndarray:
        return self._within_run(np.searchsorted(self.origins, rows + after), rows)

    def _better(self, gamma: float) -> np.ndarray:
        """Which bridges beat staying, by value iteration on what each adds to the recording's return."""
        dataset, origins, landings = self.dataset, self.origins, self.landings
        to_go = returns_to_go(dataset.rewards, self.run_ends, gamma)
        unpaid = np.minimum(expected_rest(dataset, np.array(self.limit), gamma), 0)  # by a recording that is cut off

        def recorded(rows: np.ndarray) -> np.ndarray:
            ends = self._run_end(rows)
            return to_go[rows] + gamma ** (ends - rows) * unpaid * ~dataset.terminals[ends - 1]

        earned = returns_to_go(self.bridges.rewards, self.bridges.starts + self.span, gamma)[self.firsts]
        gains = earned + gamma**self.span * recorded(landings) - recorded(origins)
        places = np.append(origins, len(dataset))
        to_following = gamma ** (places[self.following] - origins)
        to_after_landing = gamma ** (self.span + places[self.after_landing] - landings)
        added = np.zeros(len(places))
        for _ in range(SWEEPS_PER_STEP * self.limit):
            staying = to_following * added[self.following]
            surplus = gains + to_after_landing * added[self.after_landing] - staying
            added[:-1] = staying + self.open_share * surplus.clip(0)
        return surplus > 0

    def episodes(self, starts: np.ndarray, rows: int, length: int, random: np.random.Generator) -> Episodes:
        """Routes from random `starts`, until `rows` are walked. Those with no bridge are left out."""
        walks, walked = list[np.ndarray](), 0
        while walked < rows:
            walk = self._walk(random.choice(starts), length, random)
            walked += max(len(walk), 1)
            if (walk >= len(self.dataset)).any():
                walks.append(walk)
        return spliced(self.dataset, self.bridges, walks)

    def _walk(self, row: int, length: int, random: np.random.Generator) -> np.ndarray:
        """Row numbers, in which the bridges' rows follow the dataset's."""
        parts, number = [], int(self._first_bridge(np.array(row), 1))
        while number < len(self.origins) and self.origins[number] - row + self.span < length:
            if self.better[number] and random.random() < self.open_share:
                parts += [
                    np.arange(row, self.origins[number]),
                    len(self.dataset) + self.firsts[number] + np.arange(self.span),
                ]
                length -= self.origins[number] - row + self.span
                row, number = self.landings[number], self.after_landing[number]
            else:
                number = self.following[number]
        end = int(self._run_end(np.array(row)))
        # Where the last row of a recording that was cut off led may be unknown.
        return np.concatenate([*parts, np.arange(row, min(end - 1 + self.dataset.terminals[end - 1], row + length))])


def _rows_of(dataset: Dataset, states: np.ndarray) -> np.ndarray:
    """A recorded row with exactly each of these states."""
    likely = np.flatnonzero(np.isin(dataset.observations.view(np.int32).sum(1), states.view(np.int32).sum(1)))
    rows = {dataset.observations[row].tobytes(): row for row in likely}
    return np.array([rows[state.tobytes()] for state in states])
