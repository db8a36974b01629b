"""`train-dt` and `eval`: train a stock Decision Transformer, store it and score it."""

from collections.abc import Sequence
from pathlib import Path

from bgtool import console, store
from bgtool.backends.dispatch import Backends
from bgtool.config import DtConfig, read_settings, write_config
from bgtool.data.dataset import Dataset
from bgtool.data.read import fingerprint, read_dataset
from bgtool.envs.tasks import Task, resolve_task
from bgtool.errors import BgtoolError
from bgtool.hashing import digest
from bgtool.models.policy import Policy
from bgtool.pipeline import environment, plan
from bgtool.pipeline.rollouts import rollout_returns
from bgtool.pipeline.setup import ConfigSource, configure, within_gpu_memory
from bgtool.store import Record
from bgtool.tensors import load_tensors, save_tensors
from bgtool.training.dt_job import DtData, dt_job, new_policy
from bgtool.training.loop import train


def train_dt(
    data: Path | str | None = None,
    out: Path | str | None = None,
    *,
    env: str | None = None,
    target_return: float | None = None,
    return_scale: float | None = None,
    episodes: int | None = None,
    episode_limit: int | None = None,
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
    dataset = read_dataset(store.latest("expansion") if data is None else data)
    task = environment.find_task(dataset, settings.env)
    limit = environment.episode_limit(dataset, settings.env, settings.episode_limit, task)
    target, scale = recommended(dataset, settings.dt)
    settings = settings.model_copy(
        update={"dt": settings.dt.model_copy(update={"target_return": target, "return_scale": scale})}
    )
    trained_by = settings.dt.model_dump(exclude={"episodes", "target_return"}), settings.seed, settings.kernels
    facts = {
        "env": task.name if task else environment.env_name(dataset, None),
        "episode_limit": limit,
        "observation_keys": dataset.observation_keys,
        "dataset_fingerprint": fingerprint(dataset),
    }
    identity = digest(facts, trained_by, backends.device.type)
    folder = store.default_folder(dataset.path, "dt", identity) if out is None else Path(out)
    if not store.is_done(folder, "policy", identity, force, dataset.path):
        with store.resumable(folder.resolve(), identity) as work:
            (policy,), settings = within_gpu_memory(
                lambda sized: train_policies(dataset, sized.dt, limit, [(sized.seed, scale)], work, backends), settings
            )
            with store.publishing(folder.resolve(), work) as result:
                save_tensors(result / "policy.safetensors", policy.state_dict())
                write_config(result / "config.toml", settings)
                store.write_manifest(result, "policy", identity, facts)
    console.note(f"Policy: {folder}")
    record: Record = {"policy": str(folder), "score": None, "target_return": target, "return_scale": scale}
    if task:
        policy = _load_policy(folder, settings.dt, backends)
        record |= score(policy, task, limit, target, settings.dt.episodes, settings.seed, backends)
    return record | {"backends": backends.report()}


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
    loaded = _load_policy(folder, settings.dt, backends)
    environment.check_sizes(task, loaded.state_size, loaded.action_size, folder)
    limit = episode_limit or (env and task.limit) or manifest["episode_limit"]
    scores = [
        score(loaded, task, limit, target, settings.dt.episodes, settings.seed, backends)
        for target in target_returns or [settings.dt.target_return or 0.0]
    ]
    return {"policy": str(folder), **scores[0], "scores": scores, "backends": backends.report()}


def recommended(dataset: Dataset, config: DtConfig) -> tuple[float, float]:
    """The target return and return scale: the user's, else those that an expanded file records, else by rule."""
    target, scale = plan.recommend(dataset)
    stored = dataset.provenance
    return (
        stored.get("target_return", target) if config.target_return is None else config.target_return,
        config.return_scale or stored.get("return_scale", scale),
    )


def train_policies(
    dataset: Dataset, config: DtConfig, limit: int, runs: Sequence[tuple[int, float]], work: Path, backends: Backends
) -> list[Policy]:
    """One policy for each (seed, return scale)."""
    data = DtData(dataset, backends.device)
    policies = [new_policy(data, config, scale, limit, seed) for seed, scale in runs]
    names = ["DT"] if len(runs) == 1 else [f"DT {seed} {scale:g}" for seed, scale in runs]
    jobs = [
        dt_job(name, policy, data, backends.dt_gradients(policy.model), config, seed, work)
        for name, policy, (seed, _) in zip(names, policies, runs, strict=True)
    ]
    train(jobs, backends.device)
    return policies


def score(
    policy: Policy, task: Task, limit: int, target: float, episodes: int, seed: int, backends: Backends
) -> Record:
    returns = rollout_returns(policy, task, limit, target, episodes, seed, backends)
    scores = task.score(returns)
    kind = "Score" if task.reference else "Mean return"
    console.note(f"{kind} on {task.name}: {scores.mean():.1f} over {episodes} episodes at target return {target:g}.")
    return {
        "score": float(scores.mean()),
        "score_std": float(scores.std()),
        "mean_return": float(returns.mean()),
        "normalised": task.reference is not None,
        "target_return": target,
        "episodes": episodes,
        "env": task.name,
    }


def _load_policy(folder: Path, config: DtConfig, backends: Backends) -> Policy:
    try:
        return Policy.from_weights(load_tensors(folder / "policy.safetensors"), config).to(backends.device)
    except (KeyError, AttributeError, RuntimeError) as error:
        raise BgtoolError(f"The files in {folder} don't fit together. Run `bgtool train-dt` again.") from error
