"""Whether this process's memory is growing, and why."""

from __future__ import annotations

from epochalloc._printable import printable
from epochalloc._record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Literal


class Frame(Record):
    """One call in a stack."""

    file: str
    """A source file, or for native code with no debug information "module+0xOFFSET"."""
    line: int | None
    function: str


class Site(Record):
    """A line of code that allocates. Its figures are estimates from samples."""

    file: str
    line: int | None
    function: str
    source: str | None
    """The text of the line, if its file can be read."""
    label: str | None
    """Of the epochs that it mostly allocated in."""
    live_bytes: int
    growth_bytes: int
    """0 unless the verdict is of growth. If it is "copied", what has been copied."""
    domains: Mapping[str, int]
    """Splits the growth, or without any the live bytes, into "python", "torch" and "malloc"."""
    stack: tuple[Frame, ...]
    """Innermost first. It begins with any library calls that the line made."""


class Holder(Record):
    """What keeps memory alive. Its figures are estimates from samples."""

    path: str
    """From a root to the memory, as the program would spell it."""
    live_bytes: int
    growth_bytes: int
    site: Frame
    """Where the memory at the end of the path was allocated."""
    stack: tuple[Frame, ...]
    """Of that allocation, innermost first."""
    label: str | None = None
    owner: str | None = None
    """If native code holds the memory, the path to the program's objects from that library."""


class Finding(Record):
    """One thing that was found, in the processes `pids`."""

    code: str
    """A verdict, or "cycles" or "hook"."""
    summary: str
    advice: str
    label: str | None
    growth_bytes_per_message: float | None
    growth_bytes_per_minute: float
    pids: tuple[int, ...]


class Count(Record):
    """Something that has grown along with the memory, such as "threads"."""

    name: str
    count: int
    growth: int | None


class Survivors(Record):
    """Live blocks of about one age, of one label and one domain. An estimate from samples."""

    min_age_epochs: int
    """0, 1, 10, 100 and so on: at least this many epochs have ended since they were allocated."""
    min_age_seconds: int
    """Likewise."""
    label: str | None
    domain: str
    live_bytes: int


class MappedRange(Record):
    """The mappings of one kind that are not epochalloc's, with the addresses of the largest."""

    kind: str
    start: int
    end: int
    resident_bytes: int
    growth_bytes: int


class Cost(Record):
    """How far the messages of one label raised live memory above its level at their start."""

    label: str
    """Empty for epochs that have none."""
    count: int
    median_peak_bytes: int
    p99_peak_bytes: int
    max_peak_bytes: int
    total_peak_bytes: int
    approximate: bool
    """Whether any of them ran at the same time as another message."""
    limit_bytes: int | None
    """Of the latest message, if it had a fixed limit."""
    failed_count: int
    """How many were failed for passing their limit."""
    sites: tuple[Site, ...]
    """The lines that had allocated the worst message's peak, the largest first."""
    histogram: tuple[tuple[int, ...], ...]
    """Pairs of a peak in bytes and the number of messages that had about that peak."""


class Diagnosis(Record):
    """A verdict and its evidence. `str()` gives it in plain words."""

    verdict: Literal[
        "steady",
        "leak",
        "filling",
        "sawtooth",
        "copied",
        "fragmentation",
        "cache",
        "outside",
        "message",
        "unknown",
    ]
    label: str | None = None
    """The label whose messages cause the growth, if one does."""
    overview: str = ""
    """Where the process's memory is."""
    summary: str
    advice: str
    growth_bytes_per_message: float | None
    """For each message of `label`, if there is one. None if no epochs are marked."""
    growth_bytes_per_minute: float
    sites: tuple[Site, ...]
    """The likeliest first."""
    survivors: tuple[Survivors, ...]
    mappings: tuple[MappedRange, ...]
    """Those that grew, if the verdict is "outside"."""
    cycle_site: Site | None = None
    """Where most was allocated, if reference cycles keep holding much."""
    holders: tuple[Holder, ...] = ()
    """The likeliest first. Empty unless they were asked for."""
    holders_note: str | None = None
    """When they were found and whether the search was whole, or why there was none."""
    findings: tuple[Finding, ...] = ()
    """The most urgent first, which gives the verdict."""
    counts: tuple[Count, ...] = ()
    text: str = ""

    def __str__(self) -> str:
        return "\n".join(map(printable, self.text.rstrip().split("\n")))
