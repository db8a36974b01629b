"""`fit` and `expand` as a whole, against the same code with the kernels off."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bgtool import console
from bgtool.backends.dispatch import Backends
from bgtool.benchmarking.kernels import row
from bgtool.benchmarking.timing import Stopwatch
from bgtool.benchmarking.walker import walker_arrays
from bgtool.commands.collect import collect
from bgtool.config import Config
from bgtool.data.read import read_dataset
from bgtool.ranks import Ranks
from bgtool.runs.run import Run
from bgtool.runs.store import Record
from bgtool.stages.expanding import expand_run
from bgtool.stages.fitting import fit_dataset

RACE_DIVISOR = 30  # Without kernels, all the unique rows would take far too long on a CPU.
WALKER_ROWS = 1_000_000


def _maze(config: Config, scratch: Path) -> Path:
    if not (data := scratch / "maze2d-large.hdf5").exists():
        collect("maze2d-large", data, rows=5000 if config.preset == "smoke" else None, seed=config.seed)
    return data


def _fit(data: Path, config: Config, backends: Backends) -> None:
    run = data.with_name(f"{data.stem}-{'kernels' if backends.kernels else 'eager'}")
    fit_dataset(read_dataset(data), run, config.model_copy(update={"kernels": backends.kernels}), backends, False)


def fit_rows(config: Config, backends: Backends, watch: Stopwatch, scratch: Path) -> list[Record]:
    walker = scratch / "walker.npz"
    arrays: dict[str, Any] = walker_arrays(2000 if config.preset == "smoke" else WALKER_ROWS)
    np.savez(walker, **arrays)
    contenders, rows = {"bgtool": backends, "eager": Backends(backends.device, kernels=False)}, []
    for name, data in {"maze2d-large": _maze(config, scratch), "walker-like data": walker}.items():
        seconds = {contender: watch.once(partial(_fit, data, config, each)) for contender, each in contenders.items()}
        rows.append(row(f"A whole fit, {name}", "runs/hour", 3600, seconds))
    return rows


def expand_rows(config: Config, backends: Backends, watch: Stopwatch, scratch: Path) -> list[Record]:
    """Each takes minutes, so each is timed once, with its reading, set-up and writing."""
    data, folder = _maze(config, scratch), scratch / "run"

    def expand(backends: Backends, divisor: int) -> None:
        run = Run.open(folder)
        fewer = {"unique_rows": max(config.branches.unique_rows // divisor, 1)}
        sized = run.config.model_copy(update={"branches": run.config.branches.model_copy(update=fewer)})
        expand_run(run, run.dataset(), scratch / "expanded.hdf5", sized, backends, Ranks(alone=True))

    fitting = watch.once(lambda: fit_dataset(read_dataset(data), folder, config, backends, False))
    expanding = watch.once(partial(expand, backends, 1))
    contenders = {"bgtool": backends, "eager": Backends(backends.device, kernels=False)}
    seconds = {name: watch.once(partial(expand, contender, RACE_DIVISOR)) for name, contender in contenders.items()}
    console.note(f"fit took {fitting:.0f} s and expand {expanding:.0f} s.")
    whole = {"fit_seconds": fitting, "expand_seconds": expanding}
    return [row(f"A whole expand, 1/{RACE_DIVISOR} of the unique rows", "runs/hour", 3600, seconds) | whole]
