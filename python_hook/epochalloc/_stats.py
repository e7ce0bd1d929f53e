"""The ledger: where each byte of the process's heap is."""

from __future__ import annotations

from epochalloc import _native
from epochalloc._record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

DOMAINS = ("malloc", "python", "torch")


class DomainStats(Record):
    """One way into the heap: "python", "torch" or "malloc"."""

    live_bytes: int


class Stats(Record):
    """The ledger at one moment. The fields are in the order of epochalloc_stats."""

    live_bytes: int
    """In blocks not yet freed, at their usable size."""
    cached_bytes: int
    """Free, resident, and releasable now."""
    fragmented_bytes: int
    """Free, but on a page that a live block pins."""
    metadata_bytes: int
    """The allocator's own records."""
    resident_bytes: int
    """The sum of the four above."""
    outside_bytes: int
    """Anonymous resident memory that is not epochalloc's. An estimate."""
    domains: Mapping[str, DomainStats]
    peak_live_bytes: int
    peak_resident_bytes: int
    budget_bytes: int
    """What may stay cached at the end of an epoch."""
    epochs_ended: int
    purge_calls: int
    """System calls that released memory."""
    purged_bytes: int
    purge_nanoseconds: int
    longest_pause_nanoseconds: int
    """The longest that a call of the program's has spent on releasing."""
    limit_bytes: int
    """The cgroup's memory limit, or EPOCHALLOC_LIMIT. 0 if there is none."""
    other_malloc_live_bytes: int
    """Live in the allocator that serves malloc, if that is another. Part of outside_bytes."""
    other_malloc_cached_bytes: int
    """Free and resident in that allocator. Part of outside_bytes."""
    refaulted_bytes: int
    """Released, and then needed again."""
    refault_nanoseconds: int
    """What faulting those in cost. An estimate."""
    collections: int
    """Runs of the cycle collector that the pacer has started."""
    collection_nanoseconds: int
    longest_collection_nanoseconds: int
    collected_bytes: int
    """How far live bytes fell during them."""
    private_bytes: int
    """Resident, and mapped by no other process (USS). An estimate above 512 MiB."""
    proportional_bytes: int
    """That, and this process's share of what others map too (PSS)."""


def stats() -> Stats:
    """Reads the ledger."""
    return stats_from(memoryview(_native.read_stats()).cast("Q"))


def stats_from(words: Sequence[int]) -> Stats:
    rest = iter(words[1:])  # after the structure's size
    fields: dict[str, Any] = {
        name: {domain: DomainStats(live_bytes=next(rest)) for domain in DOMAINS}
        if name == "domains"
        else next(rest)
        for name in Stats.__annotations__
    }
    return Stats(**fields)
