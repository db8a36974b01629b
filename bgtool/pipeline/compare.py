"""`compare`: plain against expanded, over seeds, under one protocol."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bgtool import console, store
from bgtool.config import ABLATIONS, Config, merged, read_settings
from bgtool.data.read import fingerprint
from bgtool.errors import BgtoolError
from bgtool.files import write_json
from bgtool.hashing import digest
from bgtool.pipeline import environment, plan
from bgtool.pipeline.fit import read_unexpanded
from bgtool.pipeline.setup import ConfigSource, configure
from bgtool.pipeline.study import Study
from bgtool.ranks import Ranks
from bgtool.store import Record


def compare(
    data: Path | str,
    out: Path | str | None = None,
    *,
    seeds: int = 3,
    ablations: Sequence[str] | None = None,
    plain: bool = True,
    method: str | None = None,
    delta: float | None = None,
    env: str | None = None,
    episodes: int | None = None,
    use_original_rows: bool = False,
    preset: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    config: ConfigSource = None,
) -> Record:
    """Score the last checkpoints of DTs on plain and expanded data, for `seeds` seeds counted from `seed`.

    Each finished trial is kept in `out`, so a rerun, even with more seeds or ablations, does only what is missing.
    """
    ablations = ablations or ()
    if unknown := sorted(set(ablations) - set(ABLATIONS)):
        raise BgtoolError(f"Unknown ablation {unknown[0]!r}. Choose from {', '.join(ABLATIONS)}.")
    if seeds < 1:
        raise BgtoolError("--seeds must be at least 1.")
    flags = {
        "method": method,
        "env": env,
        "preset": preset,
        "seed": seed,
        "branches": {"delta": delta},
        "dt": {"episodes": episodes},
    }
    chosen = merged(read_settings(config), flags)
    base, backends = configure(device, chosen, {})
    dataset = read_unexpanded(data, use_original_rows)
    task = environment.find_task(dataset, base.env)
    if task is None:
        raise BgtoolError(f"compare needs an env to score in, and {dataset.path} names none. Pass --env.")
    limit = environment.episode_limit(dataset, base.env, base.episode_limit, task)
    identity = digest(fingerprint(dataset), task.name, limit, backends.device.type)
    folder = store.default_folder(dataset.path, "compare", identity) if out is None else Path(out)
    ranks = Ranks()
    study = Study(dataset, task, limit, folder / identity, backends, ranks)

    numbers, arms = range(base.seed, base.seed + seeds), ["expanded", *dict.fromkeys(ablations)]
    trials = study.expanded(
        [configure(device, chosen, ABLATIONS.get(arm, {}) | {"seed": number})[0] for arm in arms for number in numbers]
    )
    record: Record = {"study": str(folder), "env": task.name, "seeds": list(numbers), "episodes": base.dt.episodes}
    record["plain"] = _best_plain(study, base, numbers) if plain else None
    summaries = {
        arm: _summarise_arm(trials[index * seeds : (index + 1) * seeds], record["plain"])
        for index, arm in enumerate(arms)
    }
    record |= {"expanded": summaries.pop("expanded"), "ablations": summaries}
    record["gain"] = record["expanded"]["gain"]
    if ranks.number == 0:
        write_json(folder / "comparison.json", record)
        print_comparison(record)
    return record


def interval(values: Sequence[float]) -> Record:
    """The mean, and the half-width of Student's 95% interval for it; one value has none."""
    from scipy import stats

    half = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "interval": half, "scores": list(values)}


def _best_plain(study: Study, config: Config, seeds: range) -> Record:
    """The return scale that does best on the first seed, and the target with the best mean over all of them."""
    _, usual = plan.recommend(study.dataset)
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


def _summarise_arm(trials: list[Record], plain: Record | None) -> Record:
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

    arms = {"plain": record["plain"], "expanded": record["expanded"], **record["ablations"]}
    console.table(
        f"{record['env']}: mean ± 95% interval of {len(record['seeds'])} seeds × {record['episodes']} episodes",
        ("Data", "Score", "Gain", "Step error", "Wrong rewards"),
        [
            (
                name,
                "nothing passed" if "failure" in arm else spread(arm["mean"], arm["interval"]),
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
