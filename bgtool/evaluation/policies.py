"""Train stock Decision Transformers, and score them."""

from collections.abc import Sequence
from pathlib import Path

from bgtool import console
from bgtool.backends.dispatch import Backends
from bgtool.config import DtConfig
from bgtool.data.dataset import Dataset
from bgtool.envs.tasks import Task
from bgtool.evaluation.rollouts import rollout_returns
from bgtool.expansion.target import recommend
from bgtool.models.policy import Policy
from bgtool.runs.store import Record
from bgtool.training.dt_job import DtData, dt_job, new_policy
from bgtool.training.loop import train


def recommended(dataset: Dataset, config: DtConfig) -> tuple[float, float]:
    """The target return and return scale: the user's, else those that an expanded file records, else by rule."""
    target, scale = recommend(dataset)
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
