"""A user's own reward function: loading it, and checking what it returns."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np

from bgtool.errors import BgtoolError

RewardSource = str | Callable[[np.ndarray, np.ndarray, np.ndarray], Any]
_CONTRACT = (
    "It must take (observations, actions, next_observations), with one row a step, and return (rewards, terminals), "
    "with one value a step."
)


@dataclass(frozen=True)
class RewardFunction:
    name: str  # module:function, for messages and records. Nothing is ever imported from a stored one.
    function: Callable[..., Any]

    def __call__(
        self, observations: np.ndarray, actions: np.ndarray, next_observations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rewards as float32 (N,) and terminals as bool (N,)."""
        rows = len(observations)
        if not rows:
            return np.zeros(0, np.float32), np.zeros(0, bool)
        try:  # On copies, since the function may work in place.
            result = self.function(observations.copy(), actions.copy(), next_observations.copy())
        except Exception as error:
            raise self._error(f"raised {type(error).__name__}: {error}") from error
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise self._error(f"returned {type(result).__name__}, not a pair")
        rewards, terminals = self._column("rewards", result[0], rows), self._column("terminals", result[1], rows)
        for bad, what in (
            (~np.isfinite(rewards), "NaN or infinite rewards"),
            ((terminals != 0) & (terminals != 1), "terminals that are neither 0 nor 1"),
        ):
            if bad.any():
                first = np.array2string(observations[bad.argmax()], threshold=12, precision=4, max_line_width=999)
                raise self._error(f"returned {np.count_nonzero(bad):,} {what}, the first for the observation {first}")
        return rewards, terminals != 0

    def _column(self, name: str, values: Any, rows: int) -> np.ndarray:
        try:
            with np.errstate(over="ignore"):
                column = np.asarray(values).astype(np.float32, casting="same_kind")
        except (ValueError, TypeError, RuntimeError) as error:
            raise self._error(f"returned {name} that are not numbers ({error})") from error
        if column.shape not in ((rows,), (rows, 1)):
            raise self._error(f"returned {name} of shape {column.shape} for {rows:,} steps")
        return column.reshape(rows)

    def _error(self, fault: str) -> BgtoolError:
        return BgtoolError(f"The reward function {self.name} {fault}. {_CONTRACT}")


def load_reward(source: RewardSource) -> RewardFunction:
    """A callable, or `module:function` as the user typed it. The module may lie in the working directory."""
    if isinstance(source, RewardFunction):
        return source
    if callable(source):
        named = source if hasattr(source, "__qualname__") else type(source)
        return RewardFunction(f"{named.__module__}:{named.__qualname__}", source)
    module, _, attribute = str(source).partition(":")
    module = module.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not all(part.isidentifier() for part in (*module.split("."), *attribute.split("."))):
        raise BgtoolError(f"{source!r} names no reward function. Write module:function, as in my_task:reward.")
    if (here := os.getcwd()) not in sys.path:  # noqa: PTH109 (sys.path holds strings)
        sys.path.append(here)
    try:
        function = reduce(getattr, attribute.split("."), import_module(module))
    except Exception as error:
        raise BgtoolError(
            f"The reward function {source} can't be loaded ({type(error).__name__}: {error}). "
            "Its module must import without error, from the working directory or PYTHONPATH."
        ) from error
    if not callable(function):
        raise BgtoolError(f"{source} is not a function. {_CONTRACT}")
    return RewardFunction(f"{module}:{attribute}", function)
