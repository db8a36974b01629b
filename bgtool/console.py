"""Notes, tables and progress bars, all on stderr."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table

# Markup is off so that paths and keys from users' files print as they are.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def note(message: str) -> None:
    console.print(message, soft_wrap=True)


def warn(message: str) -> None:
    console.print(f"Warning: {message}", style="yellow", soft_wrap=True)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(*header, title=title, title_justify="left", show_header=any(header))
    for row in rows:
        grid.add_row(*map(str, row))
    console.print(grid)


@contextmanager
def progress(label: str, total: int | None, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a bar, and yield the function that advances it by a count."""
    columns = TextColumn("{task.description:<18}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, TimeElapsedColumn(), TimeRemainingColumn(), console=console, refresh_per_second=2) as bars:
        task = bars.add_task(label, total=total, completed=done)
        yield lambda count: bars.advance(task, count)
