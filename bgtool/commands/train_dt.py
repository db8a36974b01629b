"""`train-dt`: train a stock Decision Transformer, store it and score it."""

import shlex
from pathlib import Path

from bgtool import console
from bgtool.config import Config, read_settings
from bgtool.data.read import fingerprint
from bgtool.data.reference import describe_source
from bgtool.data.sources import Source
from bgtool.envs import environment
from bgtool.evaluation.policies import recommended, train_policies
from bgtool.evaluation.rollouts import Arena
from bgtool.hashing import digest
from bgtool.runs import store
from bgtool.runs.policy import StoredPolicy, describe_policy
from bgtool.runs.store import Record
from bgtool.stages.reading import open_dataset
from bgtool.stages.setup import ConfigSource, configure, within_gpu_memory
from bgtool.tensors import save_tensors


def train_dt(
    data: Source | None = None,
    out: Path | str | None = None,
    *,
    env: str | None = None,
    target_return: float | None = None,
    return_scale: float | None = None,
    episodes: int | None = None,
    episode_limit: int | None = None,
    alignment: str | None = None,
    preset: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    config: ConfigSource = None,
    force: bool = False,
) -> Record:
    """Train on any dataset, expanded or not, and score the last checkpoint where an env is known."""
    dt_flags = {"target_return": target_return, "return_scale": return_scale, "episodes": episodes}
    flags = {"env": env, "episode_limit": episode_limit, "preset": preset, "seed": seed, "dt": dt_flags}
    settings, backends = configure(device, config, flags)
    data = store.latest("expansion") if data is None else data
    dataset = open_dataset(data, settings.env, settings.episode_limit, alignment)
    task = environment.find_task(dataset, settings.env)
    limit = environment.episode_limit(dataset, settings.env, settings.episode_limit, task)
    arena = task and Arena.for_data(dataset, task, limit)
    target, scale = recommended(dataset, settings.dt)
    trained_by = settings.dt.model_dump(exclude={"episodes", "target_return"}) | {"return_scale": scale}
    facts: Record = {
        "env": task.name if task else environment.env_name(dataset, None),
        "episode_limit": limit,
        "observation_keys": dataset.observation_keys,
        "dataset_fingerprint": fingerprint(dataset),
    }
    identity = digest(facts, (trained_by, settings.seed, settings.kernels), backends.device.type)
    folder = store.default_folder(dataset.path, "dt", identity) if out is None else Path(out)
    source = dataset.provenance.get("source_fingerprint") or facts["dataset_fingerprint"]
    facts |= {
        "observation_keys": list(dataset.observation_keys or (task.observation_keys if task else ())),
        "dataset": describe_source(dataset, source, folder),  # Its fingerprint leaves out any added rows.
        "target_return": target,
        "return_scale": scale,
    }
    if arena:
        facts |= {"reward_scale": arena.units.scale, "reward_shift": arena.units.shift}
        facts["action_bounds"] = arena.action_bounds.tolist()
    if store.is_done(folder, "policy", identity, force, dataset.path):
        _bring_up_to_date(StoredPolicy.open(folder), settings, facts)
    else:
        with store.resumable(folder.resolve(), identity) as work:
            (policy,), settings = within_gpu_memory(
                lambda sized: train_policies(dataset, sized.dt, limit, [(sized.seed, scale)], work, backends), settings
            )
            with store.publishing(folder.resolve(), work) as result:
                save_tensors(result / "policy.safetensors", policy.state_dict())
                describe_policy(result, identity, settings, facts)
    console.note(f"Policy: {folder}")
    record: Record = {"policy": str(folder), "score": None, "target_return": target, "return_scale": scale}
    if arena:
        policy = StoredPolicy.open(folder).weights(backends)
        record |= arena.score(policy, target, settings.dt.episodes, settings.seed, backends)
    else:
        command = shlex.join(["bgtool", "eval", str(folder), "--env", facts["env"] or "ENV"])
        console.note(f"To score it: {command}")
    return record | {"backends": backends.report()}


def _bring_up_to_date(stored: StoredPolicy, settings: Config, facts: Record) -> None:
    """The same weights serve any target and number of episodes, and `eval` must use those asked for last."""
    settings = settings.model_copy(update={"dt": settings.dt.model_copy(update={"batch": stored.config.dt.batch})})
    same_settings = read_settings(stored.folder / "config.toml") == settings.model_dump(exclude_none=True)
    if not same_settings or stored.manifest | facts != stored.manifest:
        describe_policy(stored.folder, stored.manifest["identity"], settings, facts)
