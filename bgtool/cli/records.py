"""The JSON lines that join commands into pipelines."""

import json
import os
import sys
from typing import Any, overload

from bgtool.errors import BgtoolError


def emit(record: dict[str, Any], as_json: bool) -> None:
    if (as_json or not sys.stdout.isatty()) and not is_side_rank():
        print(json.dumps(record), flush=True)


def is_side_rank() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1 and os.environ.get("RANK") != "0"


@overload
def piped(argument: str, key: str) -> str: ...
@overload
def piped(argument: None, key: str) -> None: ...
def piped(argument: str | None, key: str) -> str | None:
    """The argument, or for `-` the entry `key` of the previous stage's record."""
    if argument != "-":
        return argument
    text = sys.stdin.buffer.read().strip()
    if not text:
        raise BgtoolError("The previous stage gave no record, so it failed. Mend that one first.")
    try:
        value = json.loads(text.splitlines()[-1])[key]
    except (ValueError, KeyError, TypeError):
        value = None
    if not isinstance(value, str):
        raise BgtoolError(f"Standard input is not a bgtool record with a {key!r}. Pipe in the stage that gives one.")
    return value
