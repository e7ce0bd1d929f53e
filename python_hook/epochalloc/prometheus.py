"""A collector for prometheus_client, which `pip install "epochalloc[prometheus]"` brings.

from prometheus_client import REGISTRY
from epochalloc.prometheus import Collector

REGISTRY.register(Collector())
"""

from collections.abc import Iterator

from prometheus_client import Metric, registry

from epochalloc import _native
from epochalloc._reader.metrics import (
    cost_families,
    diagnosis_families,
    footprint_families,
    ledger_families,
)
from epochalloc._reader.snapshot import Snapshot
from epochalloc._stats import stats

__all__ = ["Collector"]


class Collector(registry.Collector):
    """This process's ledger, costs, verdict and survivors, read at each scrape."""

    def collect(self) -> Iterator[Metric]:
        ledger = stats()
        yield from ledger_families([], {(): [ledger]}, counters=True)
        yield from footprint_families([], {(): [ledger]})
        snapshot = Snapshot(_native.take_snapshot())
        yield from cost_families([], {(): [snapshot]}, counters=True)
        if snapshot.pid:  # it has none if diagnosis is turned off
            yield from diagnosis_families([], {(): [snapshot]})
