"""A collector for prometheus_client, which `pip install "epochalloc[prometheus]"` brings.

from prometheus_client import REGISTRY
from epochalloc.prometheus import Collector

REGISTRY.register(Collector())
"""

from collections.abc import Iterator

from prometheus_client import Metric, registry

from epochalloc import _native, stats
from epochalloc._observe.metrics import diagnosis_families, footprint_families, ledger_families
from epochalloc._observe.snapshot import Snapshot

__all__ = ["Collector"]


class Collector(registry.Collector):
    """This process's ledger, verdict and survivors, read at each scrape."""

    def collect(self) -> Iterator[Metric]:
        ledger = stats()
        yield from ledger_families([], {(): [ledger]}, counters=True)
        yield from footprint_families([], {(): [ledger]})
        try:
            explained = _native.explain()
        except ValueError:
            return  # diagnosis is turned off
        yield from diagnosis_families([], {(): [Snapshot(*explained)]})
