"""Which env a dataset belongs to, and how long its episodes may be."""

import os
import re
import shlex
from collections.abc import Sequence

from bgtool import console
from bgtool.config import LONGEST_EPISODE
from bgtool.data.dataset import Dataset
from bgtool.envs.gym_envs import register
from bgtool.envs.minari_env import TRUSTED_PREFIX
from bgtool.envs.tasks import MINARI_PREFIX, Task, builtin_task, resolve_task, task_from_file_name
from bgtool.errors import BgtoolError

REGISTERED_ID = re.compile(r"[\w/-]+-v\d+")  # Without the "module:" that makes Gymnasium import code.


def static_task(name: str | None) -> Task | None:
    """The task, where it can be known without a simulator."""
    return builtin_task(name) if name else None


def is_layout_file(name: str) -> bool:
    return os.path.isfile(name)  # noqa: PTH113 (Path.is_file raises on a name that is too long)


def check_sizes(task: Task, state_size: int, action_size: int, owner: object) -> Task:
    if (task.state_size, task.action_size) != (state_size, action_size):
        raise BgtoolError(
            f"{task.name} has {task.state_size} state and {task.action_size} action dimensions, but {owner} has "
            f"{state_size} and {action_size}. Name the right env with --env."
        )
    return task


def _sizes(dataset: Dataset) -> tuple[int, int]:
    return dataset.observations.shape[1], dataset.actions.shape[1]


def env_name(dataset: Dataset, asked: str | None) -> str | None:
    """The user's choice, else the file's metadata, else its D4RL-style name."""
    if asked:
        return resolve_task(asked).name if is_layout_file(asked) else asked
    minari = dataset.provenance.get("minari") or {}
    if minari.get("env_spec") or minari.get("eval_env_spec"):
        return dataset.provenance.get("asked_env") or f"{MINARI_PREFIX}{minari.get('folder')}"
    named = static_task(dataset.env_id)
    if dataset.env_id and (named is None or (named.state_size, named.action_size) == _sizes(dataset)):
        return dataset.env_id
    task = task_from_file_name(dataset.path, *_sizes(dataset))
    return task.name if task else None


def registered_limit(env_id: str) -> int | None:
    """A Gymnasium env's limit, from the registry alone. Only for an id that the user typed."""
    import gymnasium

    try:
        return gymnasium.spec(register(env_id)).max_episode_steps
    except (ImportError, gymnasium.error.Error) as error:
        raise BgtoolError(f"{env_id} is neither a built-in task, a layout file nor a Gymnasium id. {error}") from None


def episode_limit(dataset: Dataset, asked_env: str | None, asked: int | None, task: Task | None = None) -> int:
    """The user's, else the env's, else the longest episode's. A `task` to score in overrules the file's metadata."""
    limit, origin = dataset.episode_limit, "the file's metadata"
    name = env_name(dataset, asked_env)
    overrule = asked_env or task or not limit
    if task := task or static_task(name):
        check_sizes(task, *_sizes(dataset), dataset.path)
        if task.limit and overrule:
            limit, origin = task.limit, task.name
    elif asked_env and not asked_env.startswith((MINARI_PREFIX, TRUSTED_PREFIX)):
        limit, origin = registered_limit(asked_env) or limit, asked_env
    if asked:
        limit, origin = asked, "as asked"
    elif not limit:
        limit, origin = int(dataset.episode_lengths.max()), "the longest episode"
    if limit > LONGEST_EPISODE:
        raise BgtoolError(
            f"The episode limit would be {limit:,} steps ({origin}), and bgtool takes up to {LONGEST_EPISODE:,}. "
            "Name a shorter one with --episode-limit."
        )
    console.note(f"Env: {name or 'unknown'}. Episode limit: {limit} ({origin}).")
    return limit


def stored_task(name: str | None, observation_keys: Sequence[str], lost: str = "score") -> Task | None:
    """The task for a name that a file gave, which must not make bgtool run code. Otherwise None, with a note."""
    if name is None:
        console.note(f"No env is known, so there is no {lost}. Name one with --env.")
        return None
    if not (builtin_task(name) or REGISTERED_ID.fullmatch(name) or name.startswith(MINARI_PREFIX)):
        console.warn(
            f"There is no {lost}: the env's name comes from a file, and making it could run code. "
            f"If you trust it, add: --env {shlex.quote(name)}"
        )
        return None
    try:
        return resolve_task(name, observation_keys)
    except BgtoolError as error:
        console.warn(f"There is no {lost}, since the data's env is not available: {error}")
        return None


def find_task(dataset: Dataset, asked: str | None) -> Task | None:
    """The task to score in, simulator and all."""
    keys = dataset.observation_keys
    task = resolve_task(asked, keys) if asked else stored_task(env_name(dataset, None), keys)
    return task and check_sizes(task, *_sizes(dataset), dataset.path)
