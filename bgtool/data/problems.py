"""What is wrong with rows that could be read."""

import numpy as np

from bgtool.data.dataset import Dataset

_SAMPLE_VALUES = 100_000
_COARSE = 1e7
# In units of the range that holds 98% of the values. A rare reward may be far larger than the usual ones.
_GLITCHES = {"observations": 1e4, "actions": 1e4, "rewards": 1e6}


def find_problems(dataset: Dataset, has_rewards: bool) -> list[str]:
    problems = []
    if has_rewards and dataset.rewards.min() == dataset.rewards.max() and not dataset.terminals.any():
        problems.append(
            f"Every reward is {dataset.rewards[0]:g} and nothing terminates, so no branch can beat another. "
            "If you know the reward, write it with `bgtool relabel`."
        )
    if dataset.continues.mean() < 0.5:
        problems.append(
            f"Only {dataset.continues.mean():.0%} of the rows lead on to the following row. "
            "If these are shuffled transitions, store them in the order in which they happened."
        )
    if dataset.lacks_timeouts and len(dataset.episode_ends) == 1:
        problems.append(
            "No key marks episode ends and no reset was found, so all rows are one episode. "
            "Pass --episode-limit to cut them, or add 'timeouts'."
        )
    if dataset.episode_limit and (overlong := np.count_nonzero(dataset.episode_lengths > dataset.episode_limit + 1)):
        problems.append(
            f"{overlong:,} episodes are longer than the limit of {dataset.episode_limit:,} steps "
            f"(up to {dataset.episode_lengths.max():,}). A Decision Transformer's timestep table must cover them."
        )
    return problems + [problem for name in _GLITCHES if (problem := _too_large(name, getattr(dataset, name)))]


def _too_large(name: str, values: np.ndarray) -> str | None:
    low, high = float(values.min()), float(values.max())
    usual_low, usual_high = np.quantile(values[:: values.size // _SAMPLE_VALUES + 1], [0.01, 0.99], method="nearest")
    bound = _GLITCHES[name] * max(abs(float(usual_low)), abs(float(usual_high))) or _COARSE
    reach = max(-low, high)
    if reach > bound:
        huge = np.argwhere(np.abs(values) > bound)
        place = ", column ".join(map(str, huge[0]))
        return (
            f"{name.capitalize()} reach ±{reach:.3g}: {len(huge):,} huge values lie far beyond all others, the first "
            f"at row {place}. They would distort every scale. If they are glitches, mend or remove those rows."
        )
    if name == "observations" and reach > _COARSE:
        return f"Observations reach ±{reach:.3g}, where float32 no longer resolves steps smaller than 1."
    if name == "actions" and reach > 1.001:
        return (
            f"Actions reach ±{reach:.4g}. bgtool takes its bounds from the data, but most other Decision Transformers "
            "predict within ±1 unless told otherwise."
        )
    return None
