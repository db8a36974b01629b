"""`compare`: plain against expanded, over seeds, under one protocol."""

from collections.abc import Sequence
from pathlib import Path

from bgtool.config import ABLATIONS, changed_keys, layered, read_settings
from bgtool.data.sources import Source
from bgtool.envs import environment
from bgtool.errors import BgtoolError
from bgtool.evaluation.comparison import IDLE_ARM, best_plain, has_effect, print_comparison, summarise_arm
from bgtool.evaluation.study import Study, study_identity
from bgtool.files import write_json
from bgtool.runs import store
from bgtool.runs.store import Record
from bgtool.stages.fitting import read_unexpanded
from bgtool.stages.setup import ConfigSource, configure


def compare(
    data: Source,
    out: Path | str | None = None,
    *,
    seeds: int = 3,
    ablations: Sequence[str] | None = None,
    plain: bool = True,
    method: str | None = None,
    delta: float | None = None,
    env: str | None = None,
    episodes: int | None = None,
    episode_limit: int | None = None,
    alignment: str | None = None,
    use_original_rows: bool = False,
    preset: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    config: ConfigSource = None,
    force: bool = False,
) -> Record:
    """Score the last checkpoints of DTs on plain and expanded data, for `seeds` seeds counted from `seed`.

    Each finished trial is kept in `out`, so a rerun, even with more seeds or ablations, does only what is missing.
    Scores are taken again if the env has changed, and `force` discards all the trials.
    """
    ablations = ablations or ()
    if unknown := sorted(set(ablations) - set(ABLATIONS)):
        raise BgtoolError(f"Unknown ablation {unknown[0]!r}. Choose from {', '.join(ABLATIONS)}.")
    if seeds < 1:
        raise BgtoolError("--seeds must be at least 1.")
    flags = {
        "method": method,
        "env": env,
        "episode_limit": episode_limit,
        "preset": preset,
        "seed": seed,
        "branches": {"delta": delta},
        "dt": {"episodes": episodes},
    }
    chosen = layered(read_settings(config), flags)
    base, backends = configure(device, chosen, {})
    dataset = read_unexpanded(data, use_original_rows, base.env, base.episode_limit, alignment)
    task = environment.find_task(dataset, base.env)
    if task is None:
        raise BgtoolError(f"compare needs an env to score in, and {dataset.path} names none. Pass --env.")
    limit = environment.episode_limit(dataset, base.env, base.episode_limit, task)
    identity = study_identity(dataset, task, limit, backends)
    folder = store.default_folder(dataset.path, "compare", identity) if out is None else Path(out)
    study = Study.open(dataset, task, limit, folder, backends, force)

    numbers = range(base.seed, base.seed + seeds)
    arms = {
        arm: [configure(device, chosen, ABLATIONS.get(arm, {}) | {"seed": number})[0] for number in numbers]
        for arm in ("expanded", *ablations)
    }
    trials = {"expanded": study.expanded(arms["expanded"])}
    active = [arm for arm in arms if has_effect(changed_keys(base, arms[arm][0]), trials["expanded"])]
    others = study.expanded([config for arm in active for config in arms[arm]])
    trials |= {arm: others[index * seeds : (index + 1) * seeds] for index, arm in enumerate(active)}
    record: Record = {"study": str(folder), "env": task.name, "seeds": list(numbers), "episodes": base.dt.episodes}
    record["plain"] = best_plain(study, base, numbers) if plain else None
    summaries = {arm: summarise_arm(trials[arm], record["plain"]) if arm in trials else dict(IDLE_ARM) for arm in arms}
    record |= {"expanded": summaries.pop("expanded"), "ablations": summaries}
    record["gain"] = record["expanded"]["gain"]
    if study.ranks.number == 0:
        write_json(folder / "comparison.json", record)
        print_comparison(record)
    return record
