"""`eval`: score a stored policy again."""

from collections.abc import Sequence
from pathlib import Path

from bgtool.config import read_settings
from bgtool.envs import environment
from bgtool.envs.tasks import resolve_task
from bgtool.errors import BgtoolError
from bgtool.evaluation.policies import score
from bgtool.runs import store
from bgtool.runs.policy import load_weights
from bgtool.runs.store import Record
from bgtool.stages.setup import configure


def evaluate(
    policy: Path | str,
    *,
    env: str | None = None,
    target_returns: Sequence[float] | None = None,
    episodes: int | None = None,
    episode_limit: int | None = None,
    seed: int | None = None,
    device: str | None = None,
) -> Record:
    """Score a stored policy at each target return. The record's `score` is the first target's."""
    folder = Path(policy)
    manifest = store.read_manifest(folder, "policy")
    flags = {"seed": seed, "dt": {"episodes": episodes}}
    settings, backends = configure(device, None, flags, read_settings(folder / "config.toml"))
    keys = manifest["observation_keys"]
    task = resolve_task(env, keys) if env else environment.stored_task(manifest["env"], keys)
    if task is None:
        raise BgtoolError(f"There is no env to score {folder} in. Name one with --env.")
    loaded = load_weights(folder, settings.dt, backends)
    environment.check_sizes(task, loaded.state_size, loaded.action_size, folder)
    limit = episode_limit or (env and task.limit) or manifest["episode_limit"]
    scores = [
        score(loaded, task, limit, target, settings.dt.episodes, settings.seed, backends)
        for target in target_returns or [settings.dt.target_return or 0.0]
    ]
    return {"policy": str(folder), **scores[0], "scores": scores, "backends": backends.report()}
