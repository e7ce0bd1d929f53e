"""Reads what processes publish, and presents it. Nothing here is imported until it is asked for."""


class UnreadableError(Exception):
    """A process or a file cannot be read. The message says why, for the user."""
