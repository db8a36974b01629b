"""`collect`: make a dataset in a simulator."""

from collections.abc import Sequence
from pathlib import Path

from bgtool import console
from bgtool.data.write import write_dataset
from bgtool.envs import environment
from bgtool.envs.collect import collect as collect_rows
from bgtool.envs.tasks import resolve_task
from bgtool.files import check_output_file
from bgtool.runs.store import Record


def collect(
    task: str,
    out: Path | str,
    *,
    rows: int | None = None,
    policies: Sequence[Path | str] | None = None,
    seed: int = 0,
    force: bool = False,
) -> Record:
    """Make a dataset with D4RL's or OGBench's recipe. Tasks but the point mazes need actor weights, or `random`."""
    out, actors = Path(out), [Path(policy) for policy in policies or ()]
    resolved = resolve_task(task)
    check_output_file(out, force, *actors, *([Path(task)] if environment.is_layout_file(task) else []))
    arrays, provenance = collect_rows(resolved, rows, seed, actors)
    write_dataset(out, arrays, provenance)
    console.note(f"Wrote {out}: {len(arrays['rewards']):,} rows, {provenance['source']}.")
    return {"dataset": str(out), "rows": len(arrays["rewards"]), "env": resolved.name}
