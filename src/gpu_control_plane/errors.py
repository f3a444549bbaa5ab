"""The root of every error that a user can act on."""


class Error(Exception):
    """A failure whose message is complete: gpuctl prints it without a traceback."""
