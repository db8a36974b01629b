"""Expand offline RL datasets with diffusion-generated branches.

Each function but `load_policy` does what the command of the same name does, and returns that command's record.
"""

import os
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from bgtool.errors import BgtoolError

if TYPE_CHECKING:
    from bgtool.benchmarking.suite import bench
    from bgtool.commands.collect import collect
    from bgtool.commands.compare import compare
    from bgtool.commands.demo import demo
    from bgtool.commands.download import download
    from bgtool.commands.evaluate import evaluate
    from bgtool.commands.expand import expand
    from bgtool.commands.export import export
    from bgtool.commands.fit import fit
    from bgtool.commands.inspect import inspect
    from bgtool.commands.relabel import relabel
    from bgtool.commands.report import report
    from bgtool.commands.train_dt import train_dt
    from bgtool.evaluation.loading import load_policy

# After each operation torch's OpenMP threads spin for milliseconds, on the cores that the C++ kernels need next.
# This is read when torch loads.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

__version__ = "0.9.1"
__all__ = [
    "BgtoolError",
    "bench",
    "collect",
    "compare",
    "demo",
    "download",
    "evaluate",
    "expand",
    "export",
    "fit",
    "inspect",
    "load_policy",
    "relabel",
    "report",
    "train_dt",
]

# Imported on first use, so that `--help` and `inspect` never wait for torch.
_HOMES = {name: f"commands.{name}" for name in __all__[1:]}
_HOMES |= {"bench": "benchmarking.suite", "load_policy": "evaluation.loading"}


@cache
def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bgtool' has no attribute {name!r}")
    from bgtool.commands.arguments import with_checked_arguments

    return with_checked_arguments(getattr(import_module(f"bgtool.{_HOMES[name]}"), name))
