"""Train stock Decision Transformers."""

from collections.abc import Sequence
from pathlib import Path

from bgtool.backends.dispatch import Backends
from bgtool.config import DtConfig
from bgtool.data.dataset import Dataset
from bgtool.expansion.target import recommend
from bgtool.models.policy import Policy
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
