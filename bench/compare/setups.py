"""The ways of running a worker that are compared."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bench.workloads import THRESHOLDS_VARIABLE

RAISED = {THRESHOLDS_VARIABLE: "50000,20,100"}


@dataclass(frozen=True)
class Setup:
    name: str
    allocator: str
    boundary: Literal["none", "purge", "epoch"] = "none"  # what surrounds or follows each message
    settings: Mapping[str, str] = field(default_factory=dict)


def _peer(name: str, **tuning: str) -> tuple[Setup, Setup]:
    """A peer as it comes, and at its leanest: under all Python objects, and purged each time."""
    return Setup(name, name), Setup(
        f"{name}-lean", name, "purge", {"PYTHONMALLOC": "malloc"} | tuning
    )


SETUPS = {
    setup.name: setup
    for setup in (
        # malloc_trim leaves the top of each thread's arena alone, so there is only the main one.
        *_peer("glibc", MALLOC_ARENA_MAX="1"),
        *_peer("jemalloc"),
        # The delay has one name before mimalloc 2.1 and another since.
        *_peer("mimalloc", MIMALLOC_DECOMMIT_DELAY="0", MIMALLOC_PURGE_DELAY="0"),
        *_peer("mimalloc3", MIMALLOC_PURGE_DELAY="0"),
        *_peer("tcmalloc"),
        # The fastest peers, with the cycle collector tuned as people do for latency.
        *(Setup(f"{name}-gc", name, settings=RAISED) for name in ("mimalloc3", "tcmalloc")),
        Setup("epochalloc", "epochalloc", "epoch"),
        Setup("epochalloc-unpaced", "epochalloc", "epoch", {"EPOCHALLOC_PACER": "0"}),
        Setup("epochalloc-gc", "epochalloc", "epoch", RAISED),
        Setup("epochalloc-lean", "epochalloc", "epoch", {"EPOCHALLOC_RETAIN": "0"}),
        Setup("epochalloc-purge", "epochalloc", "purge"),
        Setup("epochalloc-unmarked", "epochalloc"),
    )
}
BASELINE = SETUPS["glibc"]
