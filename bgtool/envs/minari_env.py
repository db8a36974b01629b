"""A Minari dataset's own env, recovered without importing code that only the dataset vouches for."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bgtool.envs.gym_envs import register_robotics
from bgtool.errors import BgtoolError

TRUSTED_PREFIX = "trusted-minari:"
# Gymnasium keeps no registry of wrappers. These are its own that only transform a step's values.
SAFE_WRAPPERS = (
    "ClipAction",
    "ClipReward",
    "FilterObservation",
    "FlattenObservation",
    "FrameStackObservation",
    "NormalizeObservation",
    "NormalizeReward",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RescaleAction",
    "RescaleObservation",
    "TimeAwareObservation",
    "TimeLimit",
)


def known_entry_points() -> tuple[list[str], list[str]]:
    """The envs that Gymnasium and Gymnasium-Robotics register, and the safe wrappers."""
    import gymnasium

    registered = [spec.entry_point for spec in gymnasium.registry.values() if isinstance(spec.entry_point, str)]
    envs = [entry for entry in registered if entry.startswith(("gymnasium.", "gymnasium_robotics."))]
    return envs, [f"{getattr(gymnasium.wrappers, name).__module__}:{name}" for name in SAFE_WRAPPERS]


def unknown_code(spec_text: str) -> str | None:
    """What making this env would import, beyond Gymnasium's and Gymnasium-Robotics' own code."""
    if "\\" in spec_text:  # Minari edits the text before parsing it; with escapes, it could see another spec than ours.
        return "an env whose description has escaped characters"
    spec = json.loads(spec_text)
    if str(spec["entry_point"]).startswith("gymnasium_robotics."):
        register_robotics()
    envs, wrappers = known_entry_points()
    named = [(spec["entry_point"], envs), *((each["entry_point"], wrappers) for each in spec["additional_wrappers"])]
    return next((repr(entry) for entry, known in named if entry not in known), None)


def open_env(folder: Path, trusted: bool) -> tuple[Callable[..., Any], tuple[float, float] | None]:
    """The function that makes the dataset's evaluation env, and the dataset's reference scores if it has any."""
    import minari

    data = folder / "data" if (folder / "data").is_dir() else folder
    try:
        metadata = json.loads((data / "metadata.json").read_text())
        # Both are checked, since merely opening a dataset may make its collection env.
        specs = [metadata[key] for key in ("env_spec", "eval_env_spec") if metadata.get(key)]
        if not specs:
            raise BgtoolError(f"The Minari dataset {folder} names no env. Pass one with --env.")
        if not trusted and (unknown := next(filter(None, map(unknown_code, specs)), None)):
            raise BgtoolError(
                f"The Minari dataset {folder} asks to run {unknown}, which neither gymnasium nor an installed "
                f"gymnasium-robotics provides. Install gymnasium-robotics if it is one of its envs; "
                f"otherwise, if you trust the dataset, pass --env {TRUSTED_PREFIX}{folder}"
            )
        headless = {"render_mode": None} if json.loads(specs[-1])["kwargs"].get("render_mode") else {}
        create = partial(minari.MinariDataset(data).recover_environment, eval_env=True, **headless)
        low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
        return create, None if low is None or high is None else (float(low), float(high))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, AssertionError, ImportError) as error:
        raise BgtoolError(
            f"Could not read the env of the Minari dataset {folder}: {error!r}. Check the folder, or pass --env."
        ) from error
