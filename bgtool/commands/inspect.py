"""`inspect`: what a dataset holds."""

from bgtool.data.sources import Source
from bgtool.data.summary import print_summary, summarise
from bgtool.envs import environment
from bgtool.runs.store import Record
from bgtool.stages.reading import open_dataset


def inspect(
    data: Source, *, env: str | None = None, episode_limit: int | None = None, alignment: str | None = None
) -> Record:
    """What a dataset holds, how it was split and what is wrong with it."""
    dataset = open_dataset(data, env, episode_limit, alignment)
    summary = summarise(dataset) | {"env": environment.env_name(dataset, env)}
    print_summary(summary)
    return summary
