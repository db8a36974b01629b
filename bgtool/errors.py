"""The error that users see."""


class BgtoolError(Exception):
    """Something that the user can mend. The message gives the cause and the remedy."""
