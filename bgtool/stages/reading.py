"""Read a dataset with what the user has said about it."""

from typing import cast

from bgtool.data.dataset import Alignment, Dataset, Reading
from bgtool.data.read import read_dataset
from bgtool.data.sources import Source
from bgtool.envs import environment
from bgtool.envs.minari_env import TRUSTED_PREFIX
from bgtool.envs.tasks import MINARI_PREFIX


def open_dataset(
    data: Source, env: str | None, episode_limit: int | None, alignment: str | None, needs_rewards: bool = True
) -> Dataset:
    """Where the source has no timeouts, `episode_limit` or else the env's limit ends its episodes."""

    def read(limit: int | None) -> Dataset:
        return read_dataset(data, Reading(cast(Alignment | None, alignment), limit), needs_rewards)

    dataset = read(episode_limit)
    if dataset.lacks_timeouts and not episode_limit:
        limit = _env_limit(dataset, env)
        if limit and dataset.episode_lengths.max() > limit:
            del dataset
            return read(limit)
    return dataset


def _env_limit(dataset: Dataset, asked: str | None) -> int | None:
    if task := environment.static_task(environment.env_name(dataset, asked)):
        return task.limit if asked else dataset.episode_limit or task.limit
    if asked and not asked.startswith((MINARI_PREFIX, TRUSTED_PREFIX)):
        return environment.registered_limit(asked) or dataset.episode_limit
    return dataset.episode_limit
