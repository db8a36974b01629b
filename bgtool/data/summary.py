"""What `bgtool inspect` says about a dataset."""

from typing import Any

import numpy as np

from bgtool import console
from bgtool.data.dataset import Dataset
from bgtool.data.limits import row_blocks


def summarise(dataset: Dataset) -> dict[str, Any]:
    """Contents, split and problems as JSON values."""
    lengths, returns = dataset.episode_lengths, dataset.episode_returns
    observation_range, action_range = _column_range(dataset.observations), _column_range(dataset.actions)
    summary: dict[str, Any] = {
        "dataset": str(dataset.path),
        "rows": len(dataset),
        "observation_size": dataset.observations.shape[1],
        "action_size": dataset.actions.shape[1],
        "observation_keys": list(dataset.observation_keys),
        "info_keys": list(dataset.info_keys),
        "env": dataset.env_id,
        "episode_limit": dataset.episode_limit,
        "episodes": len(lengths),
        "terminals": int(np.count_nonzero(dataset.terminals)),
        "timeouts": int(np.count_nonzero(dataset.timeouts)),
        "unbroken_runs": len(dataset.resets),
        "unmodelled_rows": int(np.count_nonzero(~dataset.modelled)),
        "episode_lengths": _spread(lengths),
        "returns": _spread(returns),
        "action_range": [float(action_range[0].min()), float(action_range[1].max())],
        "constant_observations": np.flatnonzero(np.equal(*observation_range)).tolist(),
        "constant_actions": np.flatnonzero(np.equal(*action_range)).tolist(),
        "expanded": dataset.synthetic is not None,
        "notes": [note for note in dataset.notes if note not in dataset.problems],
        "problems": list(dataset.problems),
    }
    if dataset.synthetic is not None:
        original = dataset.provenance["original"]["rows"]
        added = dataset.episode_ends > original
        summary |= {
            "original_rows": original,
            "added_rows": len(dataset) - original,
            "generated_rows": int(np.count_nonzero(dataset.synthetic)),
            "added_episodes": int(added.sum()),
            "original_returns": _spread(returns[~added]),
            "added_returns": _spread(returns[added]),
            "target_return": dataset.provenance.get("target_return"),
            "return_scale": dataset.provenance.get("return_scale"),
        }
    return summary


_LABELS = {
    "rows": "Rows",
    "observation_size": "Observation size",
    "observation_keys": "Observation keys",
    "action_size": "Action size",
    "action_range": "Lowest and highest action",
    "constant_observations": "Constant observation columns",
    "constant_actions": "Constant action columns",
    "info_keys": "Other keys kept",
    "env": "Environment",
    "episode_limit": "Episode limit in the metadata",
    "episodes": "Flagged pieces (episodes)",
    "terminals": "  ended by a terminal",
    "timeouts": "  ended by a timeout",
    "unbroken_runs": "Unbroken runs (between resets)",
    "unmodelled_rows": "Rows left out of modelling",
    "episode_lengths": "Episode length",
    "returns": "Return",
    "original_rows": "Original rows",
    "added_rows": "Added rows",
    "generated_rows": "  of them generated",
    "added_episodes": "Added episodes",
    "original_returns": "Return of original episodes",
    "added_returns": "Return of added episodes",
    "target_return": "Recommended target return",
    "return_scale": "Recommended return scale",
}


def print_summary(summary: dict[str, Any]) -> None:
    rows = [(label, _show(summary[key])) for key, label in _LABELS.items() if summary.get(key) not in (None, [])]
    console.note(summary["dataset"])
    console.table("", ("", ""), rows)
    for note in summary["notes"]:
        console.note(note)
    for problem in summary["problems"]:
        console.warn(problem)
    if not summary["problems"]:
        console.note("No problems found.")


def _show(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_show(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_show, value))
    if isinstance(value, float):
        return f"{value:,.5g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _spread(values: np.ndarray) -> dict[str, float] | None:
    if not len(values):
        return None
    statistics = {"min": np.min, "median": np.median, "mean": np.mean, "max": np.max}
    return {name: statistic(values).item() for name, statistic in statistics.items()}  # type: ignore[operator]


def _column_range(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lows, highs = [], []
    for rows in row_blocks(values.shape):
        columns = np.ascontiguousarray(values[rows].T)  # numpy reduces a narrow array's first axis slowly.
        lows.append(columns.min(1))
        highs.append(columns.max(1))
    return np.min(lows, axis=0), np.max(highs, axis=0)
