"""What a report shows, section by section."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

from bgtool.backends.dispatch import Backends
from bgtool.data.dataset import Dataset
from bgtool.data.read import original_rows
from bgtool.envs.render import render_poses
from bgtool.envs.tasks import Task
from bgtool.evaluation.fidelity import replay_generated
from bgtool.expansion.starts import anywhere
from bgtool.reporting import figures
from bgtool.runs.run import Run
from bgtool.training.experience import Experience, evenly

DELTAS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0)
PROBED_SEGMENTS = 128
RECORDED_PATHS, GENERATED_ROWS, POSES = 150, 25_000, 10


class Section(NamedTuple):
    title: str
    caption: str
    figure: Figure
    wide: bool = False


def sections(
    run: Run, expanded: Dataset, task: Task | None, logs: Sequence[Path], backends: Backends
) -> Iterator[Section]:
    original = original_rows(expanded)
    recorded, generated = _paths(expanded, len(original))
    caption = f"{len(generated)} generated episodes over {len(recorded)} recorded ones."
    yield Section("Branches", caption, figures.branches(recorded, generated, task), wide=True)

    if task and (
        shown := [path[len(path) // 2 :][: 3 * POSES : 3] for path in generated if len(path) >= 6 * POSES][:3]
        or [generated[0][:POSES]]
    ):
        frames = render_poses(task, np.concatenate(shown))
        if frames is not None:
            figure = figures.poses(np.split(frames, len(shown)))
            yield Section(
                "Generated poses", "Each strip is one generated episode, from left to right.", figure, wide=True
            )

    returns = np.split(expanded.episode_returns, [len(original.episode_ends)])
    caption = f"Mean {returns[0].mean():.4g} in the original episodes, and {returns[1].mean():.4g} in the added ones."
    yield Section("Returns", caption, figures.returns(*returns))

    shares = _acceptance(run, original, backends)
    caption = f"One link from each of {PROBED_SEGMENTS} recorded segments, after all tests."
    yield Section(
        "Acceptance against δ", caption, figures.acceptance(DELTAS, *shares, expanded.provenance.get("delta"))
    )

    found = run.manifest["calibration"]
    errors = {"step error (median)": found["held_out_error"]}
    if found["held_out_doubt"]:
        errors |= {
            "disagreement (mean)": found["held_out_doubt"],
            "disagreement on\nchains (median)": found["chain_doubt"],
        }
    caption = "On recorded rows that the generating models never saw. Disagreement is between the two world models."
    yield Section("Held-out model error", caption, figures.errors("share of a typical step", errors))

    if task and (replay := replay_generated(expanded, task)):
        names = {
            "step error (median)": "step_error",
            "step error (90%)": "step_error_p90",
            "wrong rewards": "wrong_rewards",
        }
        figure = figures.errors(
            "share of a typical step, or of rewards", {label: replay[key] for label, key in names.items()}
        )
        yield Section(
            "Simulator replay", f"{replay['rows']:,} generated steps, each replayed in the simulator.", figure
        )

    curves = defaultdict(list)
    for entry in (json.loads(line) for log in logs for line in log.read_text().splitlines()):
        curves[entry["model"]].append((entry["step"], entry["loss"]))
    if curves:
        yield Section("Learning curves", "Each model's own training loss.", figures.learning_curves(curves), wide=True)


def _paths(expanded: Dataset, original_count: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Recorded episodes from all over the file, and the generated rows of the first added ones."""
    assert expanded.synthetic is not None
    ends = expanded.episode_ends
    starts, first_added = ends - expanded.episode_lengths, int(np.searchsorted(ends, original_count, "right"))
    recorded = [
        slice(starts[index], ends[index])
        for index in np.unique(np.linspace(0, first_added - 1, RECORDED_PATHS, dtype=int))
    ]
    most = original_count + min(GENERATED_ROWS, expanded.provenance.get("unique_rows", GENERATED_ROWS))
    added = [
        slice(start, end)
        for start, end in zip(starts[first_added:][:500], ends[first_added:], strict=False)
        if start < most
    ]
    return (
        [expanded.observations[rows] for rows in recorded],
        [expanded.observations[rows][expanded.synthetic[rows]] for rows in added],
    )


def _acceptance(run: Run, original: Dataset, backends: Backends) -> tuple[list[float], list[float]]:
    fitted, history = run.fitted(backends.device), run.config.denoiser.history
    experience = Experience(original, fitted.calibration.gamma, backends.device)
    rows = evenly(anywhere(experience), PROBED_SEGMENTS)
    segments, keys = experience.window(rows, 1 - history, 0), torch.arange(len(rows), device=rows.device)
    candidates, links = [], []
    for delta in DELTAS:
        linker = fitted.linker(run.config.branches.model_copy(update={"delta": delta, "gated": True}), backends)
        link, tally = linker.link(segments, experience.steps.states[rows + 1], keys)
        candidates.append(tally["accepted"] / tally["candidates"])
        links.append(float(link.found.float().mean()))
    return candidates, links
