"""`expand`: generate, filter and write the expanded dataset."""

import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from bgtool import __version__, console, store
from bgtool.backends.dispatch import Backends
from bgtool.config import PRESETS, BranchConfig, Config
from bgtool.data.dataset import Dataset
from bgtool.data.write import write_expanded
from bgtool.errors import BgtoolError, NothingPassed
from bgtool.files import check_output_file
from bgtool.hashing import digest
from bgtool.pipeline import plan
from bgtool.pipeline.harvest import Harvest, Harvester
from bgtool.pipeline.run import Run
from bgtool.pipeline.setup import ConfigSource, configure
from bgtool.ranks import Ranks
from bgtool.store import Record

REJECTIONS = {
    "not_finite": "not finite",
    "off_support": "too far from any recorded state",
    "untrusted": "the world models disagree",
    "td_filter": "TD(n) error above δ (Eq. 12)",
}


def expand(
    run: Path | str | None = None,
    out: Path | str = "expanded.hdf5",
    *,
    delta: float | None = None,
    rows: int | None = None,
    preset: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    config: ConfigSource = None,
    force: bool = False,
) -> Record:
    """Write a run's dataset with generated episodes after it. `rows` counts the added rows."""
    ranks, out = Ranks(), Path(out)
    with ExitStack() as stack:
        latest = stack.enter_context(store.as_latest("expansion")) if ranks.number == 0 else {}
        opened = Run.open(run)
        inherited = opened.config.model_dump(exclude_none=True)
        if preset in PRESETS and preset != opened.config.preset:
            inherited["branches"] |= {"gated": True} | PRESETS[preset]["branches"]
        flags = {"preset": preset, "seed": seed, "branches": {"delta": delta, "rows": rows}}
        settings, backends = configure(device, config, flags, inherited)
        _check_compatible(settings, opened)
        check_output_file(out, force, opened.dataset_path, opened.folder)
        record = expand_run(opened, opened.dataset(), out, settings, backends, ranks)
        latest["path"] = out
    return record


def _check_compatible(config: Config, run: Run) -> None:
    fixed = [
        name
        for name in ("method", "env", "episode_limit", "value", "denoiser", "world", "fine_world", "actor")
        if getattr(config, name) != getattr(run.config, name)
    ]
    if (
        config.branches.chained != run.config.branches.chained
        or config.branches.diffusion > run.config.branches.diffusion
    ):
        fixed.append("branches.chained or branches.diffusion")
    if fixed:
        raise BgtoolError(f"{', '.join(fixed)}: fixed when {run.folder} was fitted. Fit again to change that.")


def expand_run(run: Run, dataset: Dataset, out: Path, config: Config, backends: Backends, ranks: Ranks) -> Record:
    branches, fitted = config.branches, run.fitted(backends.device)
    if branches.spread is not None:
        fitted = fitted._replace(calibration=replace(fitted.calibration, spread=branches.spread))
    raw_delta = branches.delta * fitted.calibration.delta_unit
    console.note(f"δ = {branches.delta:g} units of Eq. 12's usual error, or {raw_delta:.3g} in reward units.")
    if not branches.gated:
        console.warn("The quality gates are off, as in the smoke preset: the added rows are good for tests only.")
    identity = digest(run.manifest["identity"], config.seed, branches, config.kernels, backends.device.type)

    with ExitStack() as stack:
        work = Path(ranks.first(lambda: str(stack.enter_context(store.resumable(out.resolve(), identity)))))
        harvester = Harvester(dataset, fitted, config, backends, work, ranks)
        harvest = harvester.harvest()
        ranks.each(lambda: None)  # Every rank has read the blocks before the first clears them away.
        if ranks.number == 0:
            _print_tally(harvest)
        if len(harvest.episodes) == 0:
            stack.close()
            raise NothingPassed(_nothing_passed(harvest, branches))

        exact = branches.rows is not None
        order, sizes = plan.sequence(harvest.episodes.lengths, harvest.weights, harvester.plan, exact)
        rows = int(sizes.sum())
        target, scale = plan.recommend(dataset, harvest.episodes.returns)
        record = {
            "dataset": str(out),
            "run": str(run.folder),
            "added_rows": rows,
            "unique_rows": int(sizes[: len(harvest.weights)].sum()),
            **{name: harvest.tally[name] for name in ("candidates", "accepted", "chains", "dropped_chains")},
            "rejected": {name: harvest.tally[name] for name in REJECTIONS},
            "improving_share": float(np.mean(harvest.weights > 0)),
            "delta": branches.delta if math.isfinite(raw_delta) else None,
            "raw_delta": raw_delta if math.isfinite(raw_delta) else None,
            "target_return": target if config.dt.target_return is None else config.dt.target_return,
            "return_scale": config.dt.return_scale or scale,
            "backends": backends.report(),
        }
        provenance = {key: value for key, value in record.items() if key not in ("dataset", "run")} | {
            "bgtool_version": __version__,
            "config": config.model_dump(mode="json", exclude_none=True),
            "run_identity": run.manifest["identity"],
            "source_fingerprint": run.manifest["dataset"]["fingerprint"],
            "env": config.env or dataset.env_id or run.manifest["env"],
            "asked_env": config.env,
            "episode_limit": fitted.calibration.episode_limit,
            "estimated_tails": harvester.plan.stops_short or harvester.plan.openings.rows > 0,
        }
        added = plan.pieces(harvest.episodes, order, sizes)
        ranks.first(lambda: write_expanded(out, dataset, added, rows, provenance))
    console.note(
        f"Wrote {out}: {len(dataset):,} original rows and {rows:,} added ({record['unique_rows']:,} unique). "
        f"Use target return {record['target_return']:g} and return scale {record['return_scale']:g}."
    )
    return record


def _print_tally(harvest: Harvest) -> None:
    tally = harvest.tally
    fates = {"accepted": "accepted"} | {name: f"rejected: {reason}" for name, reason in REJECTIONS.items()}
    rows = [(label, f"{tally[name]:,}", f"{tally[name] / tally['candidates']:.1%}") for name, label in fates.items()]
    console.table(f"{tally['candidates']:,} candidates", ("", "", ""), rows)
    console.note(
        f"{tally['chains']:,} chains were begun and {tally['dropped_chains']:,} dropped. "
        f"{tally['failed_links']:,} links had no passing candidate, and chains backed up {tally['backups']:,} times."
    )


def _nothing_passed(harvest: Harvest, config: BranchConfig) -> str:
    needed = [error for error in harvest.blocked_errors if math.isfinite(error)]
    if len(needed) == 0:
        return (
            "No chain got through, and δ is not the cause: the candidates left the data or the world models disagreed. "
            "Fit on more data or for more steps, or shorten the chains with branches.length."
        )
    # A chain must pass many links, so the suggestion is generous, and never below the default.
    suggestion = max(2 * float(np.quantile(needed, 0.9)), 2 * config.delta, BranchConfig.model_fields["delta"].default)
    return f"Nothing passed the filter at δ = {config.delta:g}, so nothing was written. Try --delta {suggestion:.2g}."
