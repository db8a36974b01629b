"""Keeping Ctrl-C out of code that can't take an exception at just any point."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOPPING: tuple[int, ...] = signal.SIGINT, signal.SIGTERM


@contextmanager
def held_signals() -> Iterator[Callable[[], None]]:
    """Their handlers run only when the block ends, or when it calls the function that it is given."""
    runs_handlers = threading.current_thread() is threading.main_thread()
    handlers = {number: old for number in STOPPING if runs_handlers and callable(old := signal.getsignal(number))}
    waiting: list[int] = []

    def deliver() -> None:
        while waiting:
            number = waiting.pop(0)
            handlers[number](number, None)

    try:
        for number in handlers:
            signal.signal(number, lambda received, _: waiting.append(received))
        yield deliver
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        deliver()
