"""The report's plots, from arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from bgtool.envs.tasks import Task

RECORDED, GENERATED = "#8a94a0", "#d9480f"


def _canvas(x_label: str, y_label: str, size: tuple[float, float] = (5.4, 3.4)) -> tuple[Figure, Axes]:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def branches(recorded: Sequence[np.ndarray], generated: Sequence[np.ndarray], task: Task | None) -> Figure:
    """On the maze where there is one, and otherwise on the recorded states' two leading principal components."""
    if task is not None and task.walls is not None:
        figure, axes = _canvas("", "", (9, 6))
        # Maze2d's first coordinate is the row, and AntMaze's is the column.
        order = [1, 0] if task.name.startswith("maze2d") else [0, 1]
        for box in task.walls:
            low, high = box[:2][order], box[2:][order]
            axes.add_patch(Rectangle(low, *(high - low), color="#2f3842", linewidth=0.3))
        if task.goal is not None:
            axes.plot(*task.goal[order], "*", color="#ffd43b", markeredgecolor="black", markersize=18, zorder=5)
        recorded, generated = ([path[:, order] for path in paths] for paths in (recorded, generated))
        axes.set_aspect("equal")
        axes.invert_yaxis()
        axes.set_axis_off()
    else:
        figure, axes = _canvas("first principal component", "second principal component", (9, 5))
        states = np.concatenate(recorded)
        mean, std = states.mean(0), np.where(states.std(0) > 0, states.std(0), 1)
        components = np.linalg.svd((states - mean) / std, full_matrices=False).Vh[:2].T
        components = np.pad(components, ((0, 0), (0, 2 - components.shape[1])))
        recorded, generated = ([(path - mean) / std @ components for path in paths] for paths in (recorded, generated))
    width = 1.1 if task is not None and task.walls is not None else 0.2  # A gait loops over itself many times.
    axes.add_collection(LineCollection(recorded, colors=RECORDED, linewidths=0.5, alpha=0.45, label="recorded"))
    axes.add_collection(LineCollection(generated, colors=GENERATED, linewidths=width, alpha=0.75, label="generated"))
    axes.plot(
        *np.array([path[0] for path in generated]).T, "o", color=GENERATED, markersize=4, label="start of a branch"
    )
    axes.autoscale()
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def poses(strips: Sequence[np.ndarray]) -> Figure:
    picture = np.concatenate([np.concatenate(list(frames), 1) for frames in strips])
    figure, axes = _canvas("", "", (11, 11 * picture.shape[0] / picture.shape[1]))
    axes.imshow(picture)
    axes.set_axis_off()
    return figure


def returns(recorded: np.ndarray, added: np.ndarray) -> Figure:
    figure, axes = _canvas("episode return", "share of episodes")
    edges = np.histogram_bin_edges(np.concatenate([recorded, added]), 40).tolist()
    for values, colour, label in (recorded, RECORDED, "original"), (added, GENERATED, "added"):
        axes.hist(values, edges, weights=np.full(len(values), 1 / len(values)), color=colour, alpha=0.75, label=label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return figure


def acceptance(
    deltas: Sequence[float], candidates: Sequence[float], links: Sequence[float], used: float | None
) -> Figure:
    figure, axes = _canvas("δ", "share")
    axes.plot(deltas, candidates, "o-", color=GENERATED, label="candidates accepted")
    axes.plot(deltas, links, "o-", color=RECORDED, label="segments with a branch")
    if used:
        axes.axvline(used, color="black", linestyle=":", label="δ of this file")
    axes.set(xscale="log", ylim=(0, 1.03))
    axes.set_xticks(deltas, [f"{delta:g}" for delta in deltas])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return figure


def errors(title: str, values: Mapping[str, float]) -> Figure:
    figure, axes = _canvas(title, "")
    bars = axes.barh(list(values), list(values.values()), color=GENERATED, height=0.5)
    axes.bar_label(bars, [f"{value:.2%}" for value in values.values()], padding=4)
    axes.margins(x=0.18)
    axes.locator_params("x", nbins=5)
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def learning_curves(curves: Mapping[str, Sequence[tuple[int, float]]]) -> Figure:
    figure, axes = _canvas("step", "loss", (9, 3.8))
    for name, points in curves.items():
        axes.plot(*zip(*points, strict=True), ".-", markersize=3, label=name.replace("$", r"\$"))
    axes.set_yscale("log")
    figure.legend(loc="outside right upper", frameon=False)
    return figure
