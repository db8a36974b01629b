"""`relabel`: write rewards and terminals from the user's own function."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bgtool import console
from bgtool.data.relabel import relabelled
from bgtool.data.reward_function import RewardSource, load_reward
from bgtool.data.sources import Source
from bgtool.data.write import write_copy
from bgtool.envs import environment
from bgtool.errors import BgtoolError
from bgtool.files import check_output_file
from bgtool.runs.store import Record
from bgtool.stages.reading import open_dataset


def relabel(
    data: Source,
    reward: RewardSource,
    out: Path | str,
    *,
    episode_limit: int | None = None,
    alignment: str | None = None,
    force: bool = False,
) -> Record:
    """Copy a dataset with the rewards and terminals of `reward(observations, actions, next_observations)`."""
    function, out = load_reward(reward), Path(out)
    dataset = open_dataset(data, None, episode_limit, alignment, needs_rewards=False)
    if dataset.synthetic is not None:
        raise BgtoolError(
            f"{dataset.path} is expanded, and its added rows were chosen for its present rewards. "
            "Relabel the file that it was made from, and fit on that."
        )
    check_output_file(out, force, dataset.path)
    for problem in dataset.problems:
        console.warn(problem)
    # An env that only the file's name gave would be lost with that name.
    env = dataset.env_id or environment.env_name(dataset, None)
    dataset = replace(relabelled(dataset, function), env_id=env)
    write_copy(out, dataset)
    low, high, terminals = (
        float(dataset.rewards.min()),
        float(dataset.rewards.max()),
        np.count_nonzero(dataset.terminals),
    )
    console.note(f"Wrote {out}: {len(dataset):,} rows, rewards from {low:g} to {high:g} and {terminals:,} terminals.")
    if low == high and not terminals:
        console.warn(f"{function.name} gives every row the same reward, so no branch can beat another.")
    return {"dataset": str(out), "rows": len(dataset), "terminals": int(terminals), "reward": function.name}
