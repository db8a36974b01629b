"""`fit` and `expand` as a whole, on maze2d-large."""

from functools import partial
from pathlib import Path

from bgtool import console
from bgtool.backends.dispatch import Backends
from bgtool.benchmarking.kernels import row
from bgtool.benchmarking.timing import Stopwatch
from bgtool.commands.collect import collect
from bgtool.config import Config
from bgtool.data.read import read_dataset
from bgtool.ranks import Ranks
from bgtool.runs.run import Run
from bgtool.runs.store import Record
from bgtool.stages.expanding import expand_run
from bgtool.stages.fitting import fit_dataset

RACE_DIVISOR = 30  # Without kernels, all the unique rows would take far too long on a CPU.


def expand_rows(config: Config, backends: Backends, watch: Stopwatch, scratch: Path) -> list[Record]:
    """Each takes minutes, so each is timed once, with its reading, set-up and writing."""
    data, folder = scratch / "maze2d-large.hdf5", scratch / "run"
    collect("maze2d-large", data, rows=5000 if config.preset == "smoke" else None, seed=config.seed)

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
