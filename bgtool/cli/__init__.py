"""The command line: arguments in, records out."""

import errno
import signal
import sys

from bgtool.errors import BgtoolError


def main() -> None:
    from bgtool.cli.commands import app

    # As an exception, SIGTERM clears partial files away just as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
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
