"""What a process can ask about itself. The first question loads the diagnosis library."""

from epochalloc import _native
from epochalloc._diagnosis import Cost, Diagnosis


def costs() -> dict[str, Cost]:
    """What the messages of each label have cost in memory so far. The costliest comes first."""
    contents = _native.take_snapshot()
    from epochalloc._reader.snapshot import Snapshot, costs_of

    return {cost.label: cost for cost in costs_of([Snapshot(contents)])}


def diagnose(*, holders: bool = False) -> Diagnosis:
    """Judges this process's memory from its history and its samples.

    With `holders` it also finds what keeps that memory alive, which pauses Python's other threads
    for about as long as a full collection would.
    """
    if not isinstance(holders, bool):
        raise TypeError(f"holders must be True or False, not {type(holders).__name__}")
    if holders:
        _native.walk()
    # This comes before the imports, which would otherwise be a part of what is judged.
    contents = _native.take_snapshot()
    import os

    from epochalloc._reader.snapshot import Snapshot, judge

    snapshot = Snapshot(contents, os.getpid())
    walked = [snapshot] if holders and snapshot.walks else []
    return judge([snapshot], "holders" if holders else "diagnosis", walked)
