"""Generate a run's episodes, and write them after its dataset."""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bgtool import __version__, console
from bgtool.backends.dispatch import Backends
from bgtool.config import BranchConfig, Config
from bgtool.data.dataset import Dataset, Episodes
from bgtool.data.reward_function import RewardFunction
from bgtool.data.write import write_expanded
from bgtool.errors import NothingPassed
from bgtool.expansion import repeats
from bgtool.expansion.blocks import Harvester
from bgtool.expansion.endings import flagged_as_recorded, with_natural_ends
from bgtool.expansion.target import recommend, target_of
from bgtool.hashing import digest
from bgtool.methods.method import Method
from bgtool.methods.verdict import Verdict
from bgtool.ranks import Ranks
from bgtool.runs import store
from bgtool.runs.run import Run
from bgtool.runs.store import Record
from bgtool.stages.user_reward import reward_digest
from bgtool.training.experience import Experience

REJECTIONS = {
    "not_finite": "not finite",
    "off_support": "too far from any recorded state",
    "untrusted": "the world models disagree",
    "missed": "a bridge misses its landing",
    "td_filter": "TD(n) error above δ (Eq. 12)",
}


class Added(NamedTuple):
    pieces: Iterable[Episodes] = ()
    rows: int = 0
    unique_rows: int = 0
    improving_share: float = 0.0
    target: float | None = None
    estimates_tails: bool = False


def expand_run(
    run: Run,
    dataset: Dataset,
    out: Path,
    config: Config,
    backends: Backends,
    ranks: Ranks,
    reward: RewardFunction | None = None,
) -> Record:
    branches, fitted = config.branches, replace(run.fitted(backends.device), reward=reward)
    verdict, modelled = Verdict(run.manifest["verdict"], run.manifest["reasons"]), with_natural_ends(dataset)
    raw_delta = branches.delta * fitted.calibration.delta_unit
    console.note(f"δ = {branches.delta:g} units of Eq. 12's usual error, or {raw_delta:.3g} in reward units.")
    if not branches.gated:
        console.warn("The quality gates are off, as in the smoke preset: the added rows are good for tests only.")
    elif not run.config.branches.gated:
        console.warn(f"{run.folder} was fitted with the gates off, for tests. Fit again with another preset.")
    settings = config.seed, branches, config.kernels, backends.device.type, reward and reward_digest(reward, dataset)
    identity, added, tally = digest(__version__, run.manifest["identity"], *settings), Added(), Counter[str]()

    with ExitStack() as stack:
        work = Path(ranks.first(lambda: str(stack.enter_context(store.resumable(out.resolve(), identity)))))
        if verdict.verdict == "use" or branches.rows or not branches.gated:
            experience = Experience(modelled, fitted.calibration.gamma, backends.device)
            fitted = fitted.with_recordings(experience, config, backends)
            plan = fitted.plan(experience, config)
            harvester = Harvester(fitted.linker(branches, backends), plan, experience, config, work, ranks)
            grown, tally = harvester.harvest(), harvester.tally
            ranks.each(lambda: None)  # Every rank has read the blocks before the first clears them away.
            if ranks.number == 0:
                _print_tally(tally)
            if not grown:
                stack.close()
                raise NothingPassed(_nothing_passed(harvester.blocked_errors, branches))
            added = _arrange(fitted, harvester, grown, dataset)

        target, scale = recommend(modelled, fitted.calibration.episode_limit, added.target)
        record = {
            "dataset": str(out),
            "run": str(run.folder),
            **verdict._asdict(),
            "added_rows": added.rows,
            "unique_rows": added.unique_rows,
            **{name: tally[name] for name in ("candidates", "accepted", "chains", "dropped_chains")},
            "rejected": {name: tally[name] for name in _rejections(tally)},
            "improving_share": added.improving_share,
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
            "estimated_tails": added.estimates_tails,
            "reward": reward and reward.name,
        }
        ranks.first(lambda: write_expanded(out, dataset, added.pieces, added.rows, provenance))
    verdict.show()
    if verdict.verdict == "skip":
        console.note("Rows were added all the same." if added.rows else "No rows were added. --rows N overrides that.")
    console.note(
        f"Wrote {out}: {len(dataset):,} original rows and {added.rows:,} added ({added.unique_rows:,} unique). "
        f"Use target return {record['target_return']:g} and return scale {record['return_scale']:g}."
    )
    return record


def _arrange(fitted: Method, harvester: Harvester, grown: list[Episodes], dataset: Dataset) -> Added:
    plan, values = harvester.plan, harvester.linker.values
    episodes, weights = fitted.finish(harvester.experience, plan, grown, values)
    exact = harvester.config.branches.rows is not None
    order, sizes = repeats.sequence(episodes.lengths, weights, plan.most_rows, exact)
    whole = episodes.rows(slice(len(episodes) - sum(map(len, grown[1:]))))
    return Added(
        repeats.pieces(flagged_as_recorded(episodes, dataset), order, sizes),
        int(sizes.sum()),
        int(sizes[: len(weights)].sum()),
        float(np.mean(weights[: len(whole.starts)] > 0)),
        target_of(whole, values(whole.observations[whole.starts])),
        plan.estimates_tails,
    )


def _rejections(tally: Counter[str]) -> dict[str, str]:
    """Only bridges can miss."""
    return {name: reason for name, reason in REJECTIONS.items() if name != "missed" or name in tally}


def _print_tally(tally: Counter[str]) -> None:
    fates = {"accepted": "accepted"} | {name: f"rejected: {reason}" for name, reason in _rejections(tally).items()}
    rows = [(label, f"{tally[name]:,}", f"{tally[name] / tally['candidates']:.1%}") for name, label in fates.items()]
    console.table(f"{tally['candidates']:,} candidates", ("", "", ""), rows)
    console.note(
        f"{tally['chains']:,} chains were begun and {tally['dropped_chains']:,} dropped. "
        f"{tally['failed_links']:,} links had no passing candidate, and chains backed up {tally['backups']:,} times."
    )


def _nothing_passed(blocked_errors: list[float], config: BranchConfig) -> str:
    needed = [error for error in blocked_errors if math.isfinite(error)]
    if len(needed) == 0:
        return (
            "No chain got through, and δ is not the cause: the candidates left the data or the world models disagreed. "
            "Fit on more data or for more steps, or shorten the chains with branches.length."
        )
    # A chain must pass many links, so the suggestion is generous, and never below the default.
    suggestion = max(2 * float(np.quantile(needed, 0.9)), 2 * config.delta, BranchConfig.model_fields["delta"].default)
    return f"Nothing passed the filter at δ = {config.delta:g}, so nothing was written. Try --delta {suggestion:.2g}."
