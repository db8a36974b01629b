"""The checked dataset that every later stage reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bgtool.data.containers import Container

Alignment = Literal["aligned", "late"]


@dataclass(frozen=True)
class Reading:
    """What a user may say about a source, to settle what its rows leave open."""

    alignment: Alignment | None = None  # "late": a row holds the action and reward that led to its state
    episode_limit: int | None = None  # where to cut a source that has no timeouts


@dataclass(frozen=True)
class Dataset:
    """N rows in the file's order. Arrays are C-contiguous, native-endian, writable and finite."""

    observations: np.ndarray  # float32 (N, S)
    actions: np.ndarray  # float32 (N, A)
    rewards: np.ndarray  # float32 (N,)
    terminals: np.ndarray  # bool (N,)
    timeouts: np.ndarray  # bool (N,); never set with a terminal, and the last row has one of the two
    # bool (N,): row i + 1 holds the state that row i's action led to, so windows and backups may cross.
    # False at terminals, resets (flagged or not) and the last row; true at a timeout where the state runs on.
    continues: np.ndarray
    # bool (N,): false for rows that no model should learn from, such as a terminal's repeats on the goal.
    modelled: np.ndarray
    resets: np.ndarray  # int64: rows that begin from a real reset, row 0 included
    path: Path  # the file or folder; for arrays in memory, a name that stands for them
    next_observations: np.ndarray | None = None  # float32 (N, S), where the source records them
    synthetic: np.ndarray | None = None  # bool (N,), in a file that bgtool expanded
    env_id: str | None = None  # as the file's metadata names it
    episode_limit: int | None = None  # as the file's metadata gives it
    observation_keys: tuple[str, ...] = ()  # the order in which dict observations were flattened
    is_minari: bool = False
    # What bgtool recorded in a file that it wrote: JSON values such as target_return and return_scale.
    provenance: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # how the file was read and split, and what is odd about it
    problems: tuple[str, ...] = ()  # those of the notes that deserve a warning
    info_keys: tuple[str, ...] = ()  # the other per-row arrays, which stay in the source until they are copied
    metadata: dict[str, Any] = field(default_factory=dict)  # the source's `metadata/*` values, by their full key
    reading: Reading = Reading()  # as much of it as had a bearing on this source
    lacks_timeouts: bool = False  # whether an episode limit would be used to cut it
    stored_rows: np.ndarray | None = None  # int64 (N,): each state's row in the source, where late actions were shifted
    in_memory: Container | None = None  # the source, where it is no file

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def episode_ends(self) -> np.ndarray:
        """One past the last row of each flagged episode, as stock loaders split the file."""
        return np.flatnonzero(self.terminals | self.timeouts) + 1

    @property
    def episode_lengths(self) -> np.ndarray:
        return np.diff(self.episode_ends, prepend=0)

    @property
    def episode_returns(self) -> np.ndarray:
        return np.add.reduceat(self.rewards, self.episode_ends - self.episode_lengths, dtype=np.float64)


@dataclass(frozen=True)
class Episodes:
    """Added episodes, back to back: M rows, each episode ending on a row with exactly one flag."""

    observations: np.ndarray  # float32 (M, S)
    next_observations: np.ndarray  # float32 (M, S)
    actions: np.ndarray  # float32 (M, A)
    rewards: np.ndarray  # float32 (M,)
    terminals: np.ndarray  # bool (M,)
    timeouts: np.ndarray  # bool (M,)
    synthetic: np.ndarray  # bool (M,): generated, as against a copy of a recorded row
    source_row: np.ndarray  # int64 (M,): the copied row, or the recorded row that the branch grew from
    filter_error: np.ndarray  # float32 (M,): Eq. 12's error for the row's branch, 0 on copied rows

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def starts(self) -> np.ndarray:
        """The first row of each episode."""
        return np.flatnonzero(np.roll(self.terminals | self.timeouts, 1))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self))

    @property
    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.rewards, self.starts, dtype=np.float64)

    @classmethod
    def joined(cls, parts: Sequence["Episodes"]) -> "Episodes":
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def rows(self, index: np.ndarray | slice) -> "Episodes":
        return Episodes(**{name: column[index] for name, column in vars(self).items()})
