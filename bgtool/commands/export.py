"""`export`: convert a dataset for another program."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from bgtool import console
from bgtool.data.dataset import Dataset
from bgtool.data.export import Format, export_dataset, export_path
from bgtool.data.sources import Source
from bgtool.data.stock_names import stock_file
from bgtool.envs import environment
from bgtool.envs.gym_envs import GymWorld, Registered
from bgtool.envs.tasks import Task
from bgtool.errors import BgtoolError
from bgtool.files import check_output
from bgtool.runs.store import Record
from bgtool.stages.reading import open_dataset


def export(
    data: Source,
    to: str,
    out: Path | str,
    *,
    env: str | None = None,
    episode_limit: int | None = None,
    alignment: str | None = None,
    force: bool = False,
) -> Record:
    """Write a dataset as `d4rl-dir`, `dt-pickle`, `minari` or `transitions`."""
    dataset = open_dataset(data, env, episode_limit, alignment)
    name = environment.env_name(dataset, env)
    task = environment.find_task(dataset, env) if env else environment.static_task(name)
    d4rl_id, file_name = _d4rl_names(dataset, task, name, env) if to == "d4rl-dir" and name else (None, None)
    destination = cast(Format, to), Path(out), file_name
    check_output(export_path(*destination), force, dataset.path)
    if env:
        dataset = replace(dataset, env_id=name, provenance=dataset.provenance | {"env": name, "asked_env": name})
    path = export_dataset(dataset, *destination, _for_minari(dataset, task, name, env) if to == "minari" else {})
    console.note(f"Wrote {path}{f', which d4rl opens for {d4rl_id}' if d4rl_id else ''}.")
    return {"dataset": str(path), "format": to}


def _d4rl_names(dataset: Dataset, task: Task | None, name: str, asked: str | None) -> tuple[str, str]:
    made_from = dataset.provenance.get("original", {}).get("name")
    found = task and stock_file(task.name, asked, dataset.env_id, dataset.path.name, made_from)
    if not found:
        raise BgtoolError(
            f"d4rl finds a file by its task's name, and bgtool knows of no D4RL file for {name}. Give --env a Maze2d, "
            "AntMaze or locomotion task such as hopper-medium-v2, or export to another format."
        )
    return found


def _for_minari(dataset: Dataset, task: Task | None, name: str | None, asked: str | None) -> dict[str, Any]:
    """The env and the reference scores, as Minari's metadata holds them."""
    if dataset.provenance.get("minari") and not asked:
        return {}  # The source's own are passed on.
    if task is None and name and environment.REGISTERED_ID.fullmatch(name):
        task = environment.find_task(dataset, None)
    spec = None if task is None or dataset.observation_keys else _gymnasium_spec(task)
    if spec is None:
        console.note("No Gymnasium env with flat observations is known for this data, so Minari can't recover one.")
    found: dict[str, Any] = {"env_spec": spec, "eval_env_spec": None, "ref_min_score": None, "ref_max_score": None}
    if task and task.reference and np.allclose(task.score(task.reference), (0, 100)):
        found["ref_min_score"], found["ref_max_score"] = task.reference
    return found


def _gymnasium_spec(task: Task) -> str | None:
    import gymnasium

    if not (isinstance(task.world, GymWorld) and isinstance(task.world.create, Registered)):
        return None
    try:
        return gymnasium.spec(task.world.create.env_id.rpartition(":")[2]).to_json()
    except (ValueError, TypeError):  # An env that was registered with a callable has no JSON form.
        return None
