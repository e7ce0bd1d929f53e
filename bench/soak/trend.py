"""Whether a figure that is read once a round has crept upward."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# The first quarter is left out: survivors from the start are still being replaced in it.
QUARTERS = 4


@dataclass(frozen=True)
class Trend:
    medians: tuple[float, ...]  # of each quarter of the run
    tolerance: float  # the rise that counts as noise, as a share of the figure

    @classmethod
    def of(cls, readings: Sequence[float], tolerance: float) -> "Trend":
        edges = [len(readings) * quarter // QUARTERS for quarter in range(QUARTERS + 1)]
        parts = (readings[edges[quarter] : edges[quarter + 1]] for quarter in range(QUARTERS))
        return cls(tuple(map(statistics.median, parts)), tolerance)

    @property
    def rises(self) -> bool:
        settled, last = self.medians[1], self.medians[-1]
        return last - settled > self.tolerance * abs(settled)
