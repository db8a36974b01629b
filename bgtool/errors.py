"""The error that users see."""

OUT_OF_GPU_MEMORY = "The GPU is out of memory even at the smallest batch. Free it, or run with --device cpu."


class BgtoolError(Exception):
    """Something that the user can mend. The message gives the cause and the remedy."""


class NothingPassed(BgtoolError):
    """An expansion found no episode to add."""
