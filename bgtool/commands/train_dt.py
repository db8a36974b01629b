"""`train-dt`: train a stock Decision Transformer, store it and score it."""

from pathlib import Path

from bgtool import console
from bgtool.config import write_config
from bgtool.data.read import fingerprint, read_dataset
from bgtool.envs import environment
from bgtool.evaluation.policies import recommended, score, train_policies
from bgtool.hashing import digest
from bgtool.runs import store
from bgtool.runs.policy import load_weights
from bgtool.runs.store import Record
from bgtool.stages.setup import ConfigSource, configure, within_gpu_memory
from bgtool.tensors import save_tensors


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
        policy = load_weights(folder, settings.dt, backends)
        record |= score(policy, task, limit, target, settings.dt.episodes, settings.seed, backends)
    return record | {"backends": backends.report()}
