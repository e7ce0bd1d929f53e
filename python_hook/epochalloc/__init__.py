"""A low-fragmentation allocator for worker processes.

Importing this package changes nothing. Start the worker with `epochalloc run --`, or call
`install()`, and mark each message with `epoch()`.
"""

# Workers import this for its memory savings, so these modules load neither `typing` nor
# `dataclasses`, which cost more than all the rest.
from epochalloc import _native
from epochalloc._diagnosis import (
    Cost,
    Count,
    Diagnosis,
    Finding,
    Frame,
    Holder,
    MappedRange,
    Site,
    Survivors,
)
from epochalloc._epochs import epochs
from epochalloc._hooks import Hook, Hooks, install
from epochalloc._native import Epoch, epoch, purge
from epochalloc._questions import costs, diagnose
from epochalloc._sharing import Shared, share
from epochalloc._stats import DomainStats, Stats, stats

__version__: str = _native.VERSION
__all__ = [
    "Cost",
    "Count",
    "Diagnosis",
    "DomainStats",
    "Epoch",
    "Finding",
    "Frame",
    "Holder",
    "Hook",
    "Hooks",
    "MappedRange",
    "Shared",
    "Site",
    "Stats",
    "Survivors",
    "costs",
    "diagnose",
    "epoch",
    "epochs",
    "install",
    "purge",
    "share",
    "stats",
]
