"""What a report shows, section by section. It reads the rows alone, so it holds for any method."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from bgtool.data.dataset import Dataset
from bgtool.envs.render import render_poses
from bgtool.envs.replay import HEADLINES, replay_generated, sample_rows
from bgtool.envs.tasks import Task
from bgtool.reporting import figures
from bgtool.reporting.novelty import least_familiar
from bgtool.reporting.page import Section, Table

RECORDED_PATHS, GENERATED_ROWS, POSES = 150, 25_000, 10
SAMPLED_ROWS, SHOWN_COLUMNS, SHOWN_ENDS = 100_000, 120, 1500


def sections(original: Dataset, dataset: Dataset, task: Task | None) -> Iterator[Section]:
    """`dataset` is `original` and then any added rows."""
    generated = np.zeros(len(dataset), bool) if dataset.synthetic is None else dataset.synthetic
    recorded_paths, generated_paths = _paths(dataset, generated, len(original))
    caption = f"A sample of episodes: {len(generated_paths)} generated, over {len(recorded_paths)} recorded."
    if not generated_paths:
        caption = f"No rows were added, so this page shows recorded ones alone: here, {len(recorded_paths)} episodes."
    view = figures.View(np.concatenate(recorded_paths), task)
    if task and generated.any():
        yield from _replay(dataset, task)
    yield Section("Episodes", caption, figures.branches(view, recorded_paths, generated_paths), wide=True)
    if task and generated_paths:
        yield from _poses(task, generated_paths)
    yield from _returns_and_ends(dataset, len(original.episode_ends), view)
    yield _ranges(original, dataset, generated)
    if generated.any():
        yield _strangest(original, dataset, generated)


def learning_curves(logs: Sequence[Path]) -> Iterator[Section]:
    curves = defaultdict(list)
    for entry in (json.loads(line) for log in logs for line in log.read_text().splitlines()):
        curves[entry["model"]].append((entry["step"], entry["loss"]))
    if curves:
        yield Section("Learning curves", "Each model's own training loss.", figures.learning_curves(curves), wide=True)


def _replay(dataset: Dataset, task: Task) -> Iterator[Section]:
    if replay := replay_generated(dataset, task):
        names = HEADLINES | {"missed_terminals": "Missed terminals"}
        caption = (
            f"{replay['rows']:,} generated rows, each replayed for one step. Errors are shares of a typical recorded "
            "step, and a step is false if its error is above 20%."
        )
        if replay["left_out"]:
            caption += f" Another {replay['left_out']:,} could not be replayed, since the env clips such speeds."
        shares = ["no terminals" if replay[key] is None else f"{replay[key]:.2%}" for key in names]
        yield Section("Simulator replay", caption, Table(list(names.values()), [shares]), wide=True)


def _poses(task: Task, paths: list[np.ndarray]) -> Iterator[Section]:
    shown = [path[len(path) // 2 :][: 3 * POSES : 3] for path in paths if len(path) >= 6 * POSES][:3]
    shown = shown or [paths[0][:POSES]]
    if (frames := render_poses(task, np.concatenate(shown))) is not None:
        figure = figures.poses(np.split(frames, len(shown)))
        yield Section("Generated poses", "Each strip is one generated episode, from left to right.", figure, wide=True)


def _returns_and_ends(dataset: Dataset, original_count: int, view: figures.View) -> Iterator[Section]:
    def by_kind(values: np.ndarray) -> dict[str, np.ndarray]:
        parts = zip(("recorded", "added"), np.split(values, [original_count]), strict=True)
        return {kind: part for kind, part in parts if len(part)}

    def means(parts: dict[str, np.ndarray], form: str) -> str:
        return ", ".join(f"{part.mean():{form}} {kind}" for kind, part in parts.items())

    returns, lengths = by_kind(dataset.episode_returns), by_kind(dataset.episode_lengths)
    yield Section("Returns", f"Mean: {means(returns, '.4g')}.", figures.histogram("episode return", returns))
    yield Section("Lengths", f"Mean: {means(lengths, ',.0f')}.", figures.histogram("steps in an episode", lengths))

    last_rows = by_kind(dataset.episode_ends - 1)
    ends = {}
    for kind, rows in last_rows.items():
        for flag, flagged in ("timeouts", dataset.timeouts), ("terminals", dataset.terminals):
            shown = rows[sample_rows(flagged[rows], SHOWN_ENDS)]
            ends[kind, flag] = dataset.observations[shown]
    terminated = means({kind: dataset.terminals[rows] for kind, rows in last_rows.items()}, ".1%")
    caption = f"Episodes that end in a terminal: {terminated}. Added terminals should lie among recorded ones."
    yield Section("Where episodes end", caption, figures.ends(view, ends), wide=True)


def _columns(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    return np.column_stack([dataset.observations[rows], dataset.actions[rows], dataset.rewards[rows]])


def _column_names(dataset: Dataset) -> list[str]:
    states, actions = dataset.observations.shape[1], dataset.actions.shape[1]
    return [*(f"state {i}" for i in range(states)), *(f"action {i}" for i in range(actions)), "reward"]


def _quantiles(dataset: Dataset, among: np.ndarray) -> np.ndarray:
    """(5, columns): the least and the most of all those rows, and between them a sample's 5%, 50% and 95%."""
    parts = dataset.observations, dataset.actions, dataset.rewards[:, None]
    least = [part.min(0, where=among[:, None], initial=np.inf) for part in parts]
    most = [part.max(0, where=among[:, None], initial=-np.inf) for part in parts]
    middle = np.quantile(_columns(dataset, sample_rows(among, SAMPLED_ROWS)), (0.05, 0.5, 0.95), axis=0)
    return np.vstack([np.hstack(least), middle, np.hstack(most)])


def _ranges(original: Dataset, dataset: Dataset, generated: np.ndarray) -> Section:
    names, spans = np.array(_column_names(dataset)), {"recorded": _quantiles(original, np.ones(len(original), bool))}
    caption = "A line spans all rows and a bar the middle 90%, with a tick at the median."
    excess = np.zeros(len(names))
    if generated.any():
        spans["added"] = _quantiles(dataset, generated)
        (low, high), (least, most) = (span[[0, -1]] for span in spans.values())
        excess = np.maximum(low - least, most - high) / np.maximum(high - low, 1e-6)
        beyond = (excess > 0.01).sum()
        caption += f" Generated rows leave the recorded range by over 1% in {beyond} of {len(names)} columns."
    shown = np.sort(np.argsort(-excess, kind="stable")[:SHOWN_COLUMNS])
    if len(shown) < len(names):
        caption += f" These are the {len(shown)} columns that reach farthest."
    figure = figures.ranges(names[shown].tolist(), {kind: span[:, shown] for kind, span in spans.items()})
    return Section("Each column's range", caption, figure, wide=True)


def _strangest(original: Dataset, dataset: Dataset, generated: np.ndarray) -> Section:
    found, names = least_familiar(original, dataset, generated), _column_names(dataset)
    added, nearest = _columns(dataset, found.rows), _columns(original, found.nearest)
    rows = [
        (f"{row:,}", f"{distance:.3g}", f"{neighbour:,}", names[column], f"{new[column]:.4g}", f"{old[column]:.4g}")
        for row, distance, neighbour, column, new, old in zip(*found[:4], added, nearest, strict=True)
    ]
    caption = (
        f"Of {found.searched:,} generated rows, at most one from an episode. Distance is the root mean square over the "
        f"state and action, in deviations. {found.unusual_share:.1%} of those rows lie beyond {found.usual:.3g}, "
        "as 1% of recorded rows do from the other recorded episodes."
    )
    header = "Row", "Distance", "Nearest recorded row", "Differs most in", "Added", "Recorded"
    return Section("The added rows least like any recorded one", caption, Table(header, rows), wide=True)


def _paths(dataset: Dataset, generated: np.ndarray, original_count: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Recorded episodes from all over the file, and the generated rows of the first added ones."""
    ends = dataset.episode_ends
    starts, first_added = ends - dataset.episode_lengths, int(np.searchsorted(ends, original_count, "right"))
    # By row, so that many one-row episodes don't crowd out the others.
    chosen = np.unique(np.searchsorted(ends, np.linspace(0, original_count - 1, RECORDED_PATHS), "right"))
    most = original_count + min(GENERATED_ROWS, dataset.provenance.get("unique_rows", GENERATED_ROWS))
    added = [
        dataset.observations[start:end][generated[start:end]]
        for start, end in zip(starts[first_added:][:500], ends[first_added:], strict=False)
        if start < most
    ]
    return [dataset.observations[starts[index] : ends[index]] for index in chosen], [
        each for each in added if len(each)
    ]
