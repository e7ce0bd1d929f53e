"""A process's diagnosis of itself."""

from epochalloc import _native
from epochalloc._diagnosis import Diagnosis


def diagnose() -> Diagnosis:
    """Judges this process's memory from its history and its samples."""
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
        )
    from epochalloc._observe.snapshot import Snapshot

    return Snapshot(*explained).diagnosis()
