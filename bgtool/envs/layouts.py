"""Maze layouts: grids of walls (#), free cells (.) and one goal (G)."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bgtool.errors import BgtoolError

Cell = tuple[int, int]  # Row, column.
LONGEST_SIDE = 64


@dataclass(frozen=True)
class Layout:
    rows: tuple[str, ...]

    def cells(self, symbols: str) -> list[Cell]:
        return [(i, j) for i, row in enumerate(self.rows) for j, symbol in enumerate(row) if symbol in symbols]

    @cached_property
    def free(self) -> list[Cell]:
        return self.cells(".G")

    @cached_property
    def goal(self) -> Cell:
        return self.cells("G")[0]

    def steps_towards(self, target: Cell) -> dict[Cell, Cell]:
        """For each cell that can reach `target`, the next cell on a shortest path."""
        following, frontier = {target: target}, deque([target])
        while frontier:
            i, j = cell = frontier.popleft()
            for neighbour in (i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1):
                if neighbour not in following and self.rows[neighbour[0]][neighbour[1]] != "#":
                    following[neighbour] = cell
                    frontier.append(neighbour)
        return following

    def path(self, start: Cell, target: Cell) -> list[Cell]:
        """The cells after `start` on a shortest path; just `target` when the two are the same."""
        following = self.steps_towards(target)
        path = [following[start]]
        while path[-1] != target:
            path.append(following[path[-1]])
        return path

    def longest_path(self) -> int:
        """The number of moves to the goal from the cell farthest from it."""
        *_, farthest = self.steps_towards(self.goal)  # The search is breadth first.
        return len(self.path(farthest, self.goal))

    def nearest_free(self, row: float, column: float) -> Cell:
        return self.free[int(np.square(np.subtract(self.free, (row, column))).sum(1).argmin())]


def parse_layout(text: str, origin: str) -> Layout:
    """Read a layout and check that it is a closed maze in which every free cell can reach the goal."""
    layout = Layout(tuple(text.split()))
    rows = layout.rows

    def refusal(problem: str) -> BgtoolError:
        return BgtoolError(
            f"{origin} is not a maze layout: {problem}. "
            "Draw a rectangle of # (wall), . (free) and one G (goal), with walls all round."
        )

    if strange := sorted(set("".join(rows)) - set("#.G")):
        raise refusal(f"it contains {strange[0]!r}")
    if len(set(map(len, rows))) > 1:
        raise refusal("its rows differ in length")
    if max([len(rows), *map(len, rows)]) > LONGEST_SIDE:
        raise refusal(f"a side is longer than {LONGEST_SIDE} cells")
    if (goals := len(layout.cells("G"))) != 1:
        raise refusal(f"it has {goals} goals")
    for i, j in layout.free:
        if i in (0, len(rows) - 1) or j in (0, len(rows[0]) - 1):
            raise refusal(f"its border is open at row {i}, column {j}")
    if len(layout.free) < 2:
        raise refusal("it has no free cell but the goal")
    if cut_off := sorted(set(layout.free) - set(layout.steps_towards(layout.goal))):
        raise refusal("no path leads from row {}, column {} to the goal".format(*cut_off[0]))
    return layout


UMAZE = Layout(
    (
        "#####",
        "#G..#",
        "###.#",
        "#...#",
        "#####",
    )
)
ANT_UMAZE = Layout(UMAZE.rows[::-1])  # The ant starts at the top left, so its goal is at the other end.
MEDIUM = Layout(
    (
        "########",
        "#..##..#",
        "#..#...#",
        "##...###",
        "#..#...#",
        "#.#..#.#",
        "#...#.G#",
        "########",
    )
)
LARGE = Layout(
    (
        "############",
        "#....#.....#",
        "#.##.#.#.#.#",
        "#......#...#",
        "#.####.###.#",
        "#..#.#.....#",
        "##.#.#.#.###",
        "#..#...#.G.#",
        "############",
    )
)
GIANT = Layout(  # OGBench's. Each of its tasks has its own goal.
    (
        "################",
        "#.#......##....#",
        "#.#.##.#.#..##.#",
        "#...#..#...#...#",
        "#.###.######.#.#",
        "#...#...#....#.#",
        "###.#.#..#.#.###",
        "#...#..#...#...#",
        "#.#.#.######.#.#",
        "#.###...#...##.#",
        "#.....#...#....#",
        "################",
    )
)
