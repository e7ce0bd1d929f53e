"""What is measured, and how rounds are reduced to one figure each."""

import statistics
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from bench.console import MIB


@dataclass(frozen=True)
class Sizes:
    """A worker's memory in one pass over the messages."""

    start_bytes: int
    after_each_bytes: list[int]
    peak_bytes: int
    idle_bytes: int


@dataclass(frozen=True)
class Times:
    """A worker's times in one pass over the messages."""

    seconds: float
    cpu_seconds: float
    p99_seconds: float

    @classmethod
    def of(cls, seconds_each: Sequence[float], cpu_seconds: float) -> "Times":
        p99 = sorted(seconds_each)[len(seconds_each) * 99 // 100]
        return cls(sum(seconds_each), cpu_seconds, p99)


@dataclass(frozen=True)
class Race:
    """Two passes that were run in turns, and so met the same noise."""

    baseline: Times
    rival: Times


@dataclass(frozen=True)
class Figures:
    """A setup's result.

    Sizes are above a start that all setups share. Times are scaled so that dividing one by the
    baseline's gives the ratio that the races found.
    """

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
    forked: bool  # sizes are a forked child's private memory

    @property
    def live_mib(self) -> float:
        return statistics.fmean(self.live_series_mib)


def median_times(passes: Sequence[Times]) -> Times:
    return Times(*map(statistics.median, zip(*map(astuple, passes), strict=True)))


def scale_to(reference: Times, race: Race) -> Times:
    """The rival's times on a machine on which the baseline takes `reference`."""
    columns = zip(astuple(reference), astuple(race.rival), astuple(race.baseline), strict=True)
    return Times(*(unit * rival / baseline for unit, rival, baseline in columns))


def summarise(passes: Sequence[Sizes], origin_bytes: float, rounds: Sequence[Times]) -> Figures:
    """Sizes are medians of the passes, and times of the rounds."""

    def mib(sizes: Sequence[int]) -> float:
        return round((statistics.median(sizes) - origin_bytes) / MIB, 3)

    series = [mib(sizes) for sizes in zip(*(p.after_each_bytes for p in passes), strict=True)]
    times = median_times(rounds)
    return Figures(
        between_mib=statistics.fmean(series),
        peak_mib=mib([p.peak_bytes for p in passes]),
        idle_mib=mib([p.idle_bytes for p in passes]),
        seconds=times.seconds,
        cpu_seconds=times.cpu_seconds,
        p99_seconds=times.p99_seconds,
        seconds_by_round=[r.seconds for r in rounds],
        series_mib=series,
    )
