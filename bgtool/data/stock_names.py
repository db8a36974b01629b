"""The names under which D4RL looks for each task's file."""

import re
from pathlib import PurePath

_GAITS = [
    (body, quality)
    for body in ("halfcheetah", "hopper", "walker2d")
    for quality in ("random", "medium", "expert", "medium-replay", "medium-expert")
]
# Each task's maze in v0 and v2, its maze in v1, and whether it has many starts and many goals.
_ANTMAZES = {
    "umaze": ("u-maze", "umaze", False, False),
    "umaze-diverse": ("u-maze", "umaze", True, True),
    "medium-play": ("big-maze", "medium", True, False),
    "medium-diverse": ("big-maze", "medium", True, True),
    "large-play": ("hardest-maze", "large", True, False),
    "large-diverse": ("hardest-maze", "large", True, True),
}


def _gait_stems(body: str, quality: str) -> dict[int, str]:
    stem = f"{body}_{quality.replace('-', '_')}"
    first = f"{body.removesuffix('2d')}_mixed" if quality == "medium-replay" else stem
    return {0: first, 1: f"{stem}-v1", 2: f"{stem}-v2"}


def _antmaze_stems(maze: str, maze_in_v1: str, starts: bool, goals: bool) -> dict[int, str]:
    stem = f"Ant_maze_{{}}_noisy_multistart_{starts}_multigoal_{goals}_sparse"
    return {0: stem.format(maze), 1: stem.format(maze_in_v1), 2: f"{stem.format(maze)}_fixed"}


# For each task, its file's stem in each version.
STEMS = {
    **{f"maze2d-{maze}": {1: f"maze2d-{maze}-sparse-v1"} for maze in ("umaze", "medium", "large")},
    **{f"maze2d-{maze}-dense": {1: f"maze2d-{maze}-dense-v1"} for maze in ("umaze", "medium", "large")},
    **{f"antmaze-{name}": _antmaze_stems(*parts) for name, parts in _ANTMAZES.items()},
    **{f"{body}-{quality}": _gait_stems(body, quality) for body, quality in _GAITS},
}


def stock_file(task: str, *hints: str | None) -> tuple[str, str] | None:
    """D4RL's id for the task and its file's name, in the version that the first telling hint gives, else the last.

    A hint is an env's id or a file's name.
    """
    if task not in STEMS:
        return None
    stems = STEMS[task]
    named = {stem.lower(): version for version, stem in stems.items()}
    version = max(stems)
    for hint in (PurePath(hint).stem.lower() for hint in hints if hint):
        suffix = re.fullmatch(rf"{task}-v(\d)", hint.replace("_", "-"))
        if (told := int(suffix[1]) if suffix else named.get(hint)) in stems:
            version = told
            break
    return f"{task}-v{version}", f"{stems[version]}.hdf5"
