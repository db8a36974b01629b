"""Python's arguments, brought to the types that the command line would have given."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from inspect import signature
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from bgtool.errors import BgtoolError

_LEAST = {"rows": 1, "episodes": 1, "episode_limit": 1, "seeds": 1, "seed": 0}
_WANTED = {
    Path: "a path",
    Mapping: "a dict",
    dict: "a dict",
    Callable: "a function",
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
}


def with_checked_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with each argument converted by its type hint, or else refused."""
    parameters, hints = signature(function), get_type_hints(function)

    @wraps(function)
    def checked(*positional: Any, **named: Any) -> Any:
        call = parameters.bind(*positional, **named)
        for name, value in call.arguments.items():
            call.arguments[name] = _converted(name, value, hints.get(name, Any))
        try:
            return function(*call.args, **call.kwargs)
        except RuntimeError as error:
            if type(error).__name__ == "OutOfMemoryError":  # torch's, named so that `inspect` needn't import it.
                raise BgtoolError("The GPU is out of memory. Free it, or run with --device cpu.") from None
            raise

    return checked


def _converted(name: str, value: Any, hint: Any) -> Any:
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    kinds = {get_origin(option) or option: option for option in options}
    if not kinds.keys() <= {*_WANTED, Sequence, NoneType} or (value is None and NoneType in kinds):
        return value
    if Mapping in kinds and isinstance(value, Mapping | list | tuple):  # Data, whose reader checks it.
        return value
    if Callable in kinds and callable(value):
        return value
    if dict in kinds and isinstance(value, Mapping):
        return _plain(value)
    if kinds.keys() - {NoneType} == {Sequence}:
        value = _plain(value)
        items = value if isinstance(value, list | tuple | range | set) else [value]
        return [_converted(name, item, *get_args(kinds[Sequence])) for item in items]
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, str | os.PathLike) and str in kinds:
        return _text(name, os.fspath(value), Path in kinds)
    if bool in kinds and isinstance(value, int) and value in (0, 1):
        return bool(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        if float in kinds:
            return float(value)
        if int in kinds and value % 1 == 0:
            if value < _LEAST.get(name, value):
                raise BgtoolError(f"{name} must be at least {_LEAST[name]}, not {int(value)}.")
            return int(value)
    wanted = [_WANTED[kind] for kind in kinds if kind in _WANTED and not (kind is str and Path in kinds)]
    shown = repr(value) if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"
    raise BgtoolError(f"{name} must be {' or '.join(wanted)}, not {shown}.")


def _text(name: str, text: str, is_path: bool) -> str:
    if is_path and text == "-":
        raise BgtoolError(f"{name} can't be '-': standard output carries only the record. Name a path.")
    if is_path and not text:
        raise BgtoolError(f"{name} is empty. Name a path.")
    # A shell leaves the ~ of --out=~/x alone. An env or a task may be a layout file's path too.
    return os.path.expanduser(text)  # noqa: PTH111 (Path would also rewrite ids and URLs)


def _plain(value: Any) -> Any:
    """With numpy's and torch's values as Python's own."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value
