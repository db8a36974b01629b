"""Expand offline RL datasets with diffusion-generated branches.

Each function does what the command of the same name does, and returns that command's record.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from bgtool.errors import BgtoolError

if TYPE_CHECKING:
    from bgtool.benchmarking.suite import bench
    from bgtool.pipeline.compare import compare
    from bgtool.pipeline.datasets import collect, download, export, inspect
    from bgtool.pipeline.demo import demo
    from bgtool.pipeline.expand import expand
    from bgtool.pipeline.fit import fit
    from bgtool.pipeline.policies import evaluate, train_dt
    from bgtool.reporting.page import report

# After each operation torch's OpenMP threads spin for milliseconds, on the cores that the C++ kernels need next.
# This is read when torch loads.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")

__version__ = "0.1.0"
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
    "report",
    "train_dt",
]

# Imported on first use, so that `--help` and `inspect` never wait for torch.
_HOMES = {
    "bench": "benchmarking.suite",
    "report": "reporting.page",
    **{name: f"pipeline.{name}" for name in ("compare", "demo", "expand", "fit")},
    **dict.fromkeys(("collect", "download", "export", "inspect"), "pipeline.datasets"),
    **dict.fromkeys(("evaluate", "train_dt"), "pipeline.policies"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bgtool' has no attribute {name!r}")
    return getattr(import_module(f"bgtool.{_HOMES[name]}"), name)
