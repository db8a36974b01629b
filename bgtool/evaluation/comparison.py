"""The means, intervals and table of a comparison."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bgtool import console
from bgtool.config import Config
from bgtool.evaluation.study import Study
from bgtool.expansion.target import recommend
from bgtool.runs import store
from bgtool.runs.store import Record

IDLE_ARM: Record = {"mean": None, "interval": None, "gain": None, "changes_nothing": True}


def has_effect(keys: set[str], trials: list[Record]) -> bool:
    """Whether changing these settings could change the rows of any of the trials."""
    idle = [set(store.read_manifest(Path(trial["run"]), "run")["idle_settings"]) for trial in trials]
    return any(not {key, key.partition(".")[0]} & each for key in keys for each in idle)


def interval(values: Sequence[float]) -> Record:
    """The mean, and the half-width of Student's 95% interval for it; one value has none."""
    from scipy import stats

    half = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "interval": half, "scores": list(values)}


def best_plain(study: Study, config: Config, seeds: range) -> Record:
    """The return scale that does best on the first seed, and the target with the best mean over all of them."""
    _, usual = recommend(study.dataset)
    # Rewards as they are make a second scale, unless returns are so large that no one would use it.
    scales = sorted({usual, min(1.0, 100 * usual)})
    first = [each for sweep in study.plain(config, [(seeds[0], scale) for scale in scales]) for each in sweep]
    scale = max(first, key=lambda each: each["score"])["return_scale"]
    options = zip(*study.plain(config, [(seed, scale) for seed in seeds]), strict=True)
    sweep = [
        interval([each["score"] for each in option])
        | {key: option[0][key] for key in ("return_scale", "target_return")}
        for option in options
    ]
    return max(sweep, key=lambda option: option["mean"]) | {"sweep": sweep, "first_seed": first}


def summarise_arm(trials: list[Record], plain: Record | None) -> Record:
    if failures := [trial["failure"] for trial in trials if "failure" in trial]:
        return {"mean": None, "interval": None, "gain": None, "failure": failures[0], "trials": trials}
    summary: Record = interval([trial["score"] for trial in trials]) | {
        "gain": None,
        "gain_interval": None,
        "trials": trials,
    }
    if plain:
        gain = interval(np.subtract(summary["scores"], plain["scores"]).tolist())
        summary |= {"gain": gain["mean"], "gain_interval": gain["interval"]}
    replays = [trial["replay"] for trial in trials if trial["replay"]]
    for key in "step_error", "wrong_rewards":
        summary[key] = float(np.mean([replay[key] for replay in replays])) if replays else None
    return summary


def print_comparison(record: Record) -> None:
    def spread(mean: float | None, half: float | None, sign: str = "") -> str:
        return "" if mean is None else f"{mean:{sign}.1f}" + ("" if half is None else f" ± {half:.1f}")

    def score(arm: Record) -> str:
        if arm.get("changes_nothing"):
            return "not run: it changes nothing here"
        return "nothing passed" if "failure" in arm else spread(arm["mean"], arm["interval"])

    arms = {"plain": record["plain"], "expanded": record["expanded"], **record["ablations"]}
    console.table(
        f"{record['env']}: mean ± 95% interval of {len(record['seeds'])} seeds × {record['episodes']} episodes",
        ("Data", "Score", "Gain", "Step error", "Wrong rewards"),
        [
            (
                name,
                score(arm),
                spread(arm.get("gain"), arm.get("gain_interval"), "+"),
                *("" if arm.get(key) is None else f"{arm[key]:.2%}" for key in ("step_error", "wrong_rewards")),
            )
            for name, arm in arms.items()
            if arm
        ],
    )
    if plain := record["plain"]:
        console.note(
            f"The plain DT did best with return scale {plain['return_scale']:g} and target {plain['target_return']:g}."
        )
