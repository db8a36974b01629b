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
COLOURS = {"recorded": RECORDED, "added": GENERATED}


def _canvas(x_label: str, y_label: str, size: tuple[float, float] = (5.4, 3.4)) -> tuple[Figure, Axes]:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


class View:
    """States in two dimensions: on the maze where there is one, and otherwise on two principal components."""

    def __init__(self, recorded: np.ndarray, task: Task | None) -> None:
        self.maze = task if task is not None and task.walls is not None else None
        self._origin, self._axes = np.zeros(recorded.shape[1]), np.eye(recorded.shape[1], 2)
        self._labels = "state 0", "state 1"
        if self.maze and self.maze.name.startswith("maze2d"):  # Its first coordinate is the row.
            self._axes = self._axes[:, ::-1]
        elif not self.maze and recorded.shape[1] > 2:
            self._origin, std = recorded.mean(0), np.where(recorded.std(0) > 0, recorded.std(0), 1)
            scaled = (recorded - self._origin) / std
            self._axes = np.linalg.eigh(scaled.T @ scaled).eigenvectors[:, :-3:-1] / std[:, None]
            self._labels = "first principal component", "second principal component"
        low, high = self(recorded).min(0), self(recorded).max(0)
        reach = np.maximum(high - low, 1e-6)
        self._farthest = np.column_stack([low - reach, high + reach])

    def frame(self, axes: Axes) -> None:
        """Show all that was drawn, unless some of it is so far out that the recorded states would be a dot."""
        axes.autoscale()
        if not self.maze:
            axes.set(
                xlim=np.clip(axes.get_xlim(), *self._farthest[0]), ylim=np.clip(axes.get_ylim(), *self._farthest[1])
            )

    def __call__(self, states: np.ndarray) -> np.ndarray:
        return (states - self._origin) @ self._axes

    def canvas(self) -> tuple[Figure, Axes]:
        if self.maze is None or self.maze.walls is None or self.maze.goal is None:
            return _canvas(*self._labels, (9, 4.6))
        figure, axes = _canvas("", "", (9, 5.4))
        turn = self._axes[:2]
        for low, high in self.maze.walls.reshape(-1, 2, 2) @ turn:
            axes.add_patch(Rectangle(low, *(high - low), color="#2f3842", linewidth=0.3))
        axes.plot(*self.maze.goal @ turn, "*", color="#ffd43b", markeredgecolor="black", markersize=12, zorder=5)
        axes.set_aspect("equal")
        axes.invert_yaxis()
        axes.set_axis_off()
        return figure, axes


def branches(view: View, recorded: Sequence[np.ndarray], generated: Sequence[np.ndarray]) -> Figure:
    figure, axes = view.canvas()
    recorded, generated = list(map(view, recorded)), list(map(view, generated))
    axes.add_collection(LineCollection(recorded, colors=RECORDED, linewidths=0.5, alpha=0.45, label="recorded"))
    if generated:
        width = 1.1 if view.maze else 0.2  # A gait loops over itself many times.
        axes.add_collection(
            LineCollection(generated, colors=GENERATED, linewidths=width, alpha=0.75, label="generated")
        )
        starts = np.array([path[0] for path in generated])
        axes.plot(*starts.T, "o", color=GENERATED, markersize=4, label="start of a branch")
    view.frame(axes)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def ends(view: View, last_states: Mapping[tuple[str, str], np.ndarray]) -> Figure:
    """`last_states` is keyed by "recorded" or "added", and "terminals" or "timeouts"."""
    figure, axes = view.canvas()
    for (kind, flag), states in last_states.items():
        if len(states):
            colour = "#1c64b4" if (kind, flag) == ("recorded", "terminals") else COLOURS[kind]
            marker = "x" if flag == "terminals" else "."
            axes.plot(*view(states).T, marker, color=colour, markersize=4, alpha=0.6, label=f"{kind} {flag}")
    view.frame(axes)
    figure.legend(loc="outside lower center", ncols=4, frameon=False, markerscale=2)
    return figure


def ranges(names: Sequence[str], spans: Mapping[str, np.ndarray]) -> Figure:
    """Each span holds the least, 5%, 50%, 95% and the most of every column. The recorded range is drawn as 0 to 1."""
    figure, axes = _canvas("", "", (9, 0.9 + 0.26 * len(names)))
    low, high = spans["recorded"][[0, -1]]
    for shift, (kind, span) in zip((-0.17, 0.17), spans.items(), strict=False):
        least, lower, median, upper, most = (span - low) / np.where(high > low, high - low, 1)
        places = np.arange(len(names)) + shift
        axes.hlines(places, least, most, COLOURS[kind], linewidth=1)
        axes.hlines(places, lower, upper, COLOURS[kind], linewidth=5, label=kind)
        axes.plot(median, places, "|", color="black", markersize=5)
    for edge in 0, 1:
        axes.axvline(edge, color="black", linestyle=":", linewidth=0.7)
    axes.set_xticks((0, 1), ("recorded least", "recorded most"))
    labels = [f"{name}: {least:.3g} to {most:.3g}" for name, least, most in zip(names, low, high, strict=True)]
    axes.set_yticks(range(len(names)), labels, fontsize=8)
    axes.set(xlim=np.clip(axes.get_xlim(), -1, 2), ylim=(len(names) - 0.4, -0.6))
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def poses(strips: Sequence[np.ndarray]) -> Figure:
    picture = np.concatenate([np.concatenate(list(frames), 1) for frames in strips])
    figure, axes = _canvas("", "", (11, 11 * picture.shape[0] / picture.shape[1]))
    axes.imshow(picture)
    axes.set_axis_off()
    return figure


def histogram(label: str, by_kind: Mapping[str, np.ndarray]) -> Figure:
    figure, axes = _canvas(label, "share of episodes")
    edges = np.histogram_bin_edges(np.concatenate(list(by_kind.values())), 40).tolist()
    for kind, values in by_kind.items():
        weights = np.full(len(values), 1 / len(values))
        axes.hist(values, edges, weights=weights, color=COLOURS[kind], alpha=0.75, label=kind)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return figure


def learning_curves(curves: Mapping[str, Sequence[tuple[int, float]]]) -> Figure:
    figure, axes = _canvas("step", "loss", (9, 3.8))
    for name, points in curves.items():
        axes.plot(*zip(*points, strict=True), ".-", markersize=3, label=name.replace("$", r"\$"))
    axes.set_yscale("log")
    figure.legend(loc="outside right upper", frameon=False)
    return figure
