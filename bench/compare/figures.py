"""What is measured, and how rounds are reduced to one figure each."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from bench.console import MIB


@dataclass(frozen=True)
class Round:
    """One pass over a workload's messages. Sizes are as `memory.resident_bytes` counts them."""

    start_bytes: int
    after_each_bytes: list[int]
    peak_bytes: int
    idle_bytes: int
    seconds_each: list[float]
    cpu_seconds: float


@dataclass(frozen=True)
class Figures:
    """A setup's result. Sizes are above a start that all setups share."""

    between_mib: float
    peak_mib: float
    idle_mib: float
    seconds: float
    cpu_seconds: float
    p99_seconds: float
    seconds_by_round: list[float]
    series_mib: list[float]  # after each message


@dataclass(frozen=True)
class Comparison:
    """A workload's result."""

    live_series_mib: list[float]  # after each message, above the figure before the first
    setups: dict[str, Figures]

    @property
    def live_mib(self) -> float:
        return statistics.fmean(self.live_series_mib)


def summarise(rounds: Sequence[Round], origin_bytes: float) -> Figures:
    """Sizes are medians of the rounds. Times are the least, since noise only ever adds to them."""

    def mib(sizes: Sequence[int]) -> float:
        return round((statistics.median(sizes) - origin_bytes) / MIB, 3)

    def p99(seconds: list[float]) -> float:
        return sorted(seconds)[len(seconds) * 99 // 100]

    series = [mib(sizes) for sizes in zip(*(r.after_each_bytes for r in rounds), strict=True)]
    totals = [sum(r.seconds_each) for r in rounds]
    return Figures(
        between_mib=statistics.fmean(series),
        peak_mib=mib([r.peak_bytes for r in rounds]),
        idle_mib=mib([r.idle_bytes for r in rounds]),
        seconds=min(totals),
        cpu_seconds=min(r.cpu_seconds for r in rounds),
        p99_seconds=min(p99(r.seconds_each) for r in rounds),
        seconds_by_round=totals,
        series_mib=series,
    )
