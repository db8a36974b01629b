"""`demo`: the whole pipeline on the smallest maze."""

from pathlib import Path

from bgtool import console
from bgtool.commands.collect import collect
from bgtool.commands.expand import expand
from bgtool.commands.fit import fit
from bgtool.commands.train_dt import train_dt
from bgtool.config import Settings, layered, merged, read_settings
from bgtool.hashing import digest
from bgtool.runs.store import Record
from bgtool.stages.setup import ConfigSource, configure

TASK = "maze2d-umaze"
ROWS = {"smoke": 5000, "small": 300_000, "full": 1_000_000}
# So small a maze needs less than `small` gives it.
SHORTCUTS: Settings = {
    "value": {"steps": 1500},
    "denoiser": {"steps": 400},
    "world": {"steps": 1500},
    "branches": {"unique_rows": 60_000},
    "dt": {"steps": 1500},
}


def demo(
    out: Path | str = "runs/demo",
    *,
    preset: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    config: ConfigSource = None,
) -> Record:
    """Collect a Maze2d dataset, expand it, and score the same DT on both."""
    chosen = layered(read_settings(config), {"preset": preset, "seed": seed})
    settings, _ = configure(device, chosen, {})
    chosen = merged(SHORTCUTS if settings.preset == "small" else {}, chosen)
    folder = Path(out) / digest(chosen, settings.preset)[:8]
    original, expanded = folder / f"{TASK}.hdf5", folder / "expanded.hdf5"
    if not original.exists():
        collect(TASK, original, rows=ROWS[settings.preset], seed=settings.seed)
    run = fit(original, folder / "run", device=device, config=chosen)["run"]
    if not expanded.exists():
        expand(run, expanded, device=device)
    scores = {
        name: train_dt(data, folder / f"policy-{name}", device=device, config=chosen)
        for name, data in {"plain": original, "expanded": expanded}.items()
    }
    console.table(
        f"The same Decision Transformer on {TASK}, recollected with D4RL's recipe",
        ("Data", "Target return", "Score"),
        [(name, f"{record['target_return']:g}", f"{record['score']:.1f}") for name, record in scores.items()],
    )
    plain, score = scores["plain"]["score"], scores["expanded"]["score"]
    paths = {"run": run, "dataset": str(expanded), "policy": scores["expanded"]["policy"]}
    return paths | {"plain_score": plain, "score": score, "gain": score - plain}
