"""`compare`: plain against expanded, over seeds, under one protocol."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from bgtool import console, store
from bgtool.backends.dispatch import Backends
from bgtool.config import ABLATIONS, Config, merged, read_settings
from bgtool.data.dataset import Dataset
from bgtool.data.read import fingerprint, read_dataset
from bgtool.envs.tasks import Task
from bgtool.errors import BgtoolError
from bgtool.files import write_json
from bgtool.hashing import digest
from bgtool.pipeline import environment, plan, policies
from bgtool.pipeline.expand import expand_run
from bgtool.pipeline.fidelity import replay_generated
from bgtool.pipeline.fit import fit_dataset, read_unexpanded
from bgtool.pipeline.run import Run
from bgtool.pipeline.setup import ConfigSource, configure
from bgtool.ranks import Ranks
from bgtool.store import Record

TARGET_MULTIPLES = (0.5, 1.0, 2.0, 4.0)  # of the best recorded return, for the plain DT's sweep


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
    study = _Study(dataset, task, limit, folder / identity, backends)

    numbers = range(base.seed, base.seed + seeds)
    arms = {
        arm: [configure(device, chosen, ABLATIONS.get(arm, {}) | {"seed": number})[0] for number in numbers]
        for arm in ["expanded", *ablations]
    }
    expanded = {
        arm: [(study.result("expanded", each), partial(study.expanded, each)) for each in configs]
        for arm, configs in arms.items()
    }
    baseline = [(study.result("plain", each), partial(study.plain, each)) for each in arms["expanded"] if plain]
    trials = dict([trial for arm in expanded.values() for trial in arm] + baseline)
    ranks = Ranks()
    missing = ranks.first(lambda: [str(path) for path in trials if not path.exists()])
    ranks.each(lambda: _run_trials({Path(path): trials[Path(path)] for path in ranks.share(missing)}))

    def results(some: Sequence[tuple[Path, object]]) -> list[Record]:
        return [json.loads(path.read_text()) for path, _ in some]

    record: Record = {"study": str(folder), "env": task.name, "seeds": list(numbers), "episodes": base.dt.episodes}
    record["plain"] = _best_plain(results(baseline)) if plain else None
    summaries = {arm: _summarise_arm(results(some), record["plain"]) for arm, some in expanded.items()}
    record |= {"expanded": summaries.pop("expanded"), "ablations": summaries}
    record["gain"] = record["expanded"]["gain"]
    if ranks.number == 0:
        write_json(folder / "comparison.json", record)
        print_comparison(record)
    return record


def _run_trials(trials: dict[Path, Callable[[Path], Record]]) -> None:
    for path, run in trials.items():
        with store.resumable(path, path.stem) as work:
            write_json(path, run(work))


class _Study:
    def __init__(self, dataset: Dataset, task: Task, limit: int, folder: Path, backends: Backends) -> None:
        self.dataset, self.task, self.limit, self.folder, self.backends = dataset, task, limit, folder, backends

    def result(self, arm: str, config: Config) -> Path:
        return self.folder / f"{arm}-seed{config.seed}-{digest(config.dt if arm == 'plain' else config)}.json"

    def _scores(
        self, dataset: Dataset, config: Config, scales: Sequence[float], targets: Sequence[float], work: Path
    ) -> list[Record]:
        trained = policies.train_policies(
            dataset, config.dt, self.limit, [(config.seed, scale) for scale in scales], work, self.backends
        )
        return [
            policies.score(policy, self.task, self.limit, target, config.dt.episodes, config.seed, self.backends)
            | {"return_scale": scale}
            for scale, policy in zip(scales, trained, strict=True)
            for target in targets
        ]

    def plain(self, config: Config, work: Path) -> Record:
        best, scale = plan.recommend(self.dataset)
        # Rewards as they are make a second scale, unless returns are so large that no one would use it.
        scales = sorted({scale, min(1.0, 100 * scale)})
        targets = sorted({best + (multiple - 1) * abs(best) for multiple in TARGET_MULTIPLES})
        return {"sweep": self._scores(self.dataset, config, scales, targets, work)}

    def expanded(self, config: Config, work: Path) -> Record:
        run = self.folder / f"run-seed{config.seed}-{digest(config.model_dump(exclude={'dt'}))}"
        fit_dataset(self.dataset, run, config, self.backends, False, self.folder / "checkpoints")
        file = work / "expanded.hdf5"
        if not file.exists():
            expand_run(Run.open(run), self.dataset, file, config, self.backends, Ranks(alone=True))
        dataset = read_dataset(file)
        target, scale = policies.recommended(dataset, config.dt)
        (scored,) = self._scores(dataset, config, [scale], [target], work)
        sizes = {name: dataset.provenance[name] for name in ("added_rows", "unique_rows", "candidates", "accepted")}
        return scored | sizes | {"run": str(run), "replay": replay_generated(dataset, self.task)}


def interval(values: Sequence[float]) -> Record:
    """The mean, and the half-width of Student's 95% interval for it; one value has none."""
    from scipy import stats

    half = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "interval": half, "scores": list(values)}


def _best_plain(trials: list[Record]) -> Record:
    """The return scale and target with the best mean over the very seeds that are reported."""
    options = list(zip(*(trial["sweep"] for trial in trials), strict=True))
    sweep = [
        interval([each["score"] for each in option])
        | {key: option[0][key] for key in ("return_scale", "target_return")}
        for option in options
    ]
    return max(sweep, key=lambda option: option["mean"]) | {"sweep": sweep}


def _summarise_arm(trials: list[Record], plain: Record | None) -> Record:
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
                spread(arm["mean"], arm["interval"]),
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
