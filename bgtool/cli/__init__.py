"""The command line: arguments in, records out."""

import errno
import signal
import sys

from bgtool.errors import BgtoolError
from bgtool.signals import STOPPING

_received: list[int] = []  # the signals that asked the command to stop


def _stop(number: int, frame: object) -> None:
    """As an exception, a signal clears partial files away on its way out."""
    _received.append(number)
    sys.exit(128 + number)


def _stop_again(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that lands in a finaliser, and h5py runs many, so the exit is tried again."""
    if _received:
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(_received[0]))
        signal.setitimer(signal.ITIMER_REAL, 0.001)
    else:
        sys.__unraisablehook__(lost)


def main() -> None:
    from bgtool.cli.commands import app

    for number in STOPPING:
        signal.signal(number, _stop)
    sys.unraisablehook = _stop_again
    try:
        app(prog_name="bgtool")
    except BgtoolError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: Out of memory. Free some, or ask for fewer rows or a smaller preset.")
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = (
            "Free some space and run the command again; it resumes." if full else "Check the path and its permissions."
        )
        sys.exit(f"Error: {error}. {remedy}")
    finally:
        if _received:  # An exit that lands in one of HDF5's callbacks comes out as some other error.
            _stop(_received[0], None)
