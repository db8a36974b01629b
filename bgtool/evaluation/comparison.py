"""The means, intervals and table of a comparison."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bgtool import console
from bgtool.config import Config
from bgtool.envs.replay import HEADLINES
from bgtool.evaluation.baseline import plain_scales
from bgtool.evaluation.study import Study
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


def best_plain(study: Study, config: Config, seeds: range, one_scale: bool = False) -> Record:
    """The return scale that does best on the first seed, and the target with the best mean over all of them."""
    scales = plain_scales(study.dataset)[: 1 if one_scale else None]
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
    """A seed that added no rows has the plain data, and so that seed's plain score."""
    summary: Record = {"mean": None, "interval": None, "gain": None, "gain_interval": None, "trials": trials}
    if failures := [trial["failure"] for trial in trials if "failure" in trial]:
        return summary | {"failure": failures[0]}
    scores = [trial["score"] for trial in trials]
    if plain:
        scores = [theirs if own is None else own for own, theirs in zip(scores, plain["scores"], strict=True)]
    if None not in scores:
        summary |= interval(scores)
    if plain:
        gain = interval(np.subtract(scores, plain["scores"]).tolist())
        summary |= {"gain": gain["mean"], "gain_interval": gain["interval"]}
    verdicts = [trial["verdict"] for trial in trials]
    summary["verdict"] = verdicts[0] if len(set(verdicts)) == 1 else f"use on {verdicts.count('use')} of {len(trials)}"
    for key in HEADLINES:
        values = [trial["replay"][key] for trial in trials if trial["replay"] and trial["replay"][key] is not None]
        summary[key] = float(np.mean(values)) if values else None
    return summary


def spread(mean: float | None, half: float | None, sign: str = "") -> str:
    return "" if mean is None else f"{mean:{sign}.1f}" + ("" if half is None else f" ± {half:.1f}")


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def score_text(arm: Record) -> str:
    if arm.get("changes_nothing"):
        return "not run: it changes nothing here"
    return "nothing passed" if "failure" in arm else spread(arm.get("mean"), arm.get("interval"))


def print_comparison(record: Record) -> None:
    arms = {"plain": record["plain"], "expanded": record["expanded"], **record["ablations"]}
    arms = {name: arm for name, arm in arms.items() if arm}
    console.table(
        f"{record['env']}: mean ± 95% interval of {len(record['seeds'])} seeds × {record['episodes']} episodes",
        ("Data", "Score", "Gain", "Verdict"),
        [
            (
                name,
                score_text(arm),
                spread(arm.get("gain"), arm.get("gain_interval"), "+"),
                arm.get("verdict") or "",
            )
            for name, arm in arms.items()
        ],
    )
    if replayed := {name: arm for name, arm in arms.items() if arm.get("step_error") is not None}:
        console.table(
            "The generated rows, replayed in the simulator",
            ("Data", *HEADLINES.values()),
            [(name, *(percent(arm[key]) for key in HEADLINES)) for name, arm in replayed.items()],
        )
    for name, arm in arms.items():
        if skipped := [trial for trial in arm.get("trials", ()) if trial.get("added_rows") == 0]:
            reasons = " ".join(skipped[0]["reasons"] or ())
            console.note(f"{name}: no rows were added for {len(skipped)} of the seeds, which count as plain. {reasons}")
    if plain := record["plain"]:
        console.note(
            f"The plain DT did best with return scale {plain['return_scale']:g} and target {plain['target_return']:g}."
        )
