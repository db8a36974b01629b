"""`inspect`: what a dataset holds."""

from pathlib import Path

from bgtool.data.read import read_dataset
from bgtool.data.summary import print_summary, summarise
from bgtool.envs import environment
from bgtool.runs.store import Record


def inspect(data: Path | str) -> Record:
    """What a dataset holds, how it was split and what is wrong with it."""
    dataset = read_dataset(data)
    summary = summarise(dataset) | {"dataset": str(dataset.path), "env": environment.env_name(dataset, None)}
    print_summary(summary)
    return summary
