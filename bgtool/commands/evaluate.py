"""`eval`: score a stored policy again."""

from collections.abc import Sequence
from pathlib import Path

from bgtool import console
from bgtool.data.reference import reopen_source
from bgtool.envs import environment
from bgtool.envs.tasks import Task, resolve_task
from bgtool.errors import BgtoolError
from bgtool.evaluation.acting import checked_target
from bgtool.evaluation.rollouts import Arena
from bgtool.models.policy import Policy
from bgtool.runs.policy import StoredPolicy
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
    stored = StoredPolicy.open(policy)
    flags = {"seed": seed, "episode_limit": episode_limit, "dt": {"episodes": episodes}}
    settings, backends = configure(device, None, flags, stored.settings)
    targets = [checked_target(each) for each in target_returns or ()]
    keys = stored.manifest["observation_keys"]
    task = resolve_task(env, keys) if env else environment.stored_task(stored.manifest["env"], keys)
    if task is None:
        raise BgtoolError(f"There is no env to score {stored.folder} in. Name one with --env.")
    loaded = stored.weights(backends)
    environment.check_sizes(task, loaded.state_size, loaded.action_size, stored.folder)
    limit = settings.episode_limit or (env and task.limit) or stored.manifest["episode_limit"]
    arena = _arena(stored, loaded, task, limit, bool(env))
    scores = [
        arena.score(loaded, target, settings.dt.episodes, settings.seed, backends)
        for target in targets or [stored.target_return]
    ]
    return {"policy": str(stored.folder), **scores[0], "scores": scores, "backends": backends.report()}


def _arena(stored: StoredPolicy, policy: Policy, task: Task, limit: int, is_named: bool) -> Arena:
    """An env that is named now may pay otherwise than `train-dt` saw, so it is compared with the policy's data."""
    facts = stored.manifest
    has_units = task.name == facts["env"] and "reward_scale" in facts
    if "dataset" in facts and (is_named or not has_units):
        try:
            dataset = reopen_source(facts["dataset"], stored.folder)
        except BgtoolError:
            if not has_units:
                console.note(f"The policy's data is not at hand, so its rewards were not compared with {task.name}'s.")
        else:
            return Arena.for_data(dataset, task, limit)
    arena = Arena(task, limit, stored.reward_units)
    centre, reach = policy.action_centre.cpu().numpy(), policy.action_reach.cpu().numpy()
    arena.check_actions(centre - reach, centre + reach)
    return arena
