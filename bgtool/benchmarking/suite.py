"""Run the benchmarks and print their table."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from bgtool import console
from bgtool.benchmarking import kernels, stages, steps
from bgtool.benchmarking.timing import Stopwatch
from bgtool.errors import BgtoolError
from bgtool.randomness import seeded
from bgtool.runs.store import Record
from bgtool.stages.setup import ConfigSource, configure

BENCHMARKS = {
    "sampler": kernels.sampler_rows,
    "filter": kernels.filter_rows,
    "mlp_step": steps.mlp_rows,
    "denoiser_step": steps.denoiser_rows,
    "dt_step": steps.dt_rows,
    "fit": stages.fit_rows,
    "expand": stages.expand_rows,
}
CONTENDERS = ("eager", "torch.compile", "bgtool")


def bench(
    only: Sequence[str] | None = None,
    *,
    preset: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    config: ConfigSource = None,
) -> Record:
    """Each `speedup` is against the fastest baseline, and the lowest where there are several sizes."""
    if unknown := sorted(set(only or ()) - set(BENCHMARKS)):
        raise BgtoolError(f"Unknown benchmark {unknown[0]!r}. Choose from {', '.join(BENCHMARKS)}.")
    settings, backends = configure(device, config, {"preset": preset, "seed": seed})
    watch = Stopwatch(backends.device, 0.0 if settings.preset == "smoke" else 8.0)
    results = {}
    with TemporaryDirectory() as scratch, seeded(settings.seed, "bench"):
        for name in only or BENCHMARKS:
            console.note(f"Measuring {name}.")
            results[name] = BENCHMARKS[name](settings, backends, watch, Path(scratch))
    rows = [row for some in results.values() for row in some]
    hardware = torch.cuda.get_device_name() if backends.on_gpu else f"{torch.get_num_threads()} CPU threads"
    console.table(
        f"Preset {settings.preset} on {hardware}",
        ("", *CONTENDERS, "Speed-up", "Of the limit"),
        [
            (
                f"{row['name']} ({row['unit']})",
                *(f"{row['rates'][name]:,.1f}" if name in row["rates"] else "" for name in CONTENDERS),
                f"{row['speedup']:.1f}x",
                f"{row['share_of_limit']:.0%}" if row["share_of_limit"] else "",
            )
            for row in rows
        ],
    )
    speedup = {name: min(row["speedup"] for row in some) for name, some in results.items()}
    return {
        "speedup": speedup,
        "rows": rows,
        "preset": settings.preset,
        "hardware": hardware,
        "backends": backends.report(),
    }
