"""A process's diagnosis of itself."""

from epochalloc import _native
from epochalloc._diagnosis import Diagnosis


def diagnose(*, holders: bool = False) -> Diagnosis:
    """Judges this process's memory from its history and its samples.

    With `holders` it also finds what keeps that memory alive, which pauses Python's other threads
    for about as long as a full collection would.
    """
    if not isinstance(holders, bool):
        raise TypeError(f"holders must be True or False, not {type(holders).__name__}")
    if holders:
        _native.walk()
    try:
        # Before the import, which would otherwise be a part of what is judged.
        explained = _native.explain()
    except ValueError as turned_off:
        return Diagnosis(
            verdict="unknown",
            overview="",
            summary=str(turned_off),
            advice="Start the process without that setting.",
            growth_bytes_per_message=None,
            growth_bytes_per_minute=0.0,
            sites=(),
            survivors=(),
            mappings=(),
            cycle_site=None,
            holders=(),
            holders_note=None,
        )
    from epochalloc._observe.snapshot import Snapshot

    return Snapshot(*explained).diagnosis(holders)
