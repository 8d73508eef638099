"""Errors whose message is meant for the user."""


class CharyError(Exception):
    """A failure that the command line reports in one line, without a traceback."""


class InputError(CharyError, ValueError):
    """A file, array or setting that cannot be used. The message names it and the remedy."""


class DivergenceError(CharyError):
    """Training left the range of meaningful numbers."""
