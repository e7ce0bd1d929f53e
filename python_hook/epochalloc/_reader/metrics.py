"""Snapshots as Prometheus metric families, with every set of labels bounded."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeHistogramMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from epochalloc._diagnosis import Cost, Diagnosis
from epochalloc._printable import printable
from epochalloc._reader.family import Member
from epochalloc._reader.shapes import fields_of
from epochalloc._reader.snapshot import Snapshot, costs_of, judge
from epochalloc._stats import DOMAINS, Stats

MOST_EPOCH_LABELS = 16
OTHER = "(other)"
MOST_COST_LABELS = 64
PEAK_BOUNDS = [*(1 << power for power in range(18, 36, 2)), math.inf]
# Only a dead process has the verdict "message".
VERDICTS = [each for each in get_args(fields_of(Diagnosis)["verdict"]) if each != "message"]

# Each series is the sum over a group of workers, and is named by the values of its labels.
Groups = dict[tuple[str, ...], list[Snapshot]]

_GAUGES = {
    "cached_bytes": "Free, resident, and releasable now.",
    "fragmented_bytes": "Free, but on a page that a live block pins.",
    "metadata_bytes": "The allocator's own records.",
    "resident_bytes": "Live, cached, fragmented and metadata bytes together.",
    "outside_bytes": "Anonymous resident memory that is not epochalloc's. An estimate.",
}
_FOOTPRINT = {
    "private_bytes": "Resident, and mapped by no other process (USS).",
    "proportional_bytes": "With a share of what others map too (PSS), so it adds up over forks.",
}
_COUNTERS = {
    "epochs": ("epochs_ended", 1, "Epochs ended."),
    "purges": ("purge_calls", 1, "System calls that released memory."),
    "purged_bytes": ("purged_bytes", 1, "Memory released to the kernel."),
    "purge_seconds": ("purge_nanoseconds", 1e-9, "Time spent releasing memory."),
    "collections": ("collections", 1, "Runs of the cycle collector that the pacer has started."),
    "collection_seconds": ("collection_nanoseconds", 1e-9, "Time spent in those runs."),
    "collected_bytes": ("collected_bytes", 1, "Memory that those runs freed."),
}


def ledger_families(
    names: Sequence[str], groups: dict[tuple[str, ...], list[Stats]], counters: bool
) -> Iterator[Metric]:
    """A sum of counters would fall when a worker ends, so they are for groups of one."""
    live = GaugeMetricFamily(
        "epochalloc_live_bytes", "In blocks not yet freed.", labels=[*names, "domain"]
    )
    for key, members in groups.items():
        for domain in DOMAINS:
            live.add_metric([*key, domain], sum(s.domains[domain].live_bytes for s in members))
    yield live
    for field, meaning in _GAUGES.items():
        gauge = GaugeMetricFamily(f"epochalloc_{field}", meaning, labels=names)
        for key, members in groups.items():
            gauge.add_metric(key, sum(getattr(stats, field) for stats in members))
        yield gauge
    longest = GaugeMetricFamily(
        "epochalloc_longest_collection_seconds",
        "The longest run of the cycle collector that the pacer has started.",
        labels=names,
    )
    for key, members in groups.items():
        longest.add_metric(key, max(s.longest_collection_nanoseconds for s in members) * 1e-9)
    yield longest
    limit = GaugeMetricFamily(
        "epochalloc_limit_bytes", "The cgroup's memory limit, or EPOCHALLOC_LIMIT.", labels=names
    )
    for key, members in groups.items():
        if limit_bytes := max(stats.limit_bytes for stats in members):
            limit.add_metric(key, limit_bytes)
    yield limit
    for name, (field, scale, meaning) in _COUNTERS.items() if counters else ():
        counter = CounterMetricFamily(f"epochalloc_{name}", meaning, labels=names)
        for key, (stats,) in groups.items():
            counter.add_metric(key, getattr(stats, field) * scale)
        yield counter


def footprint_families(
    names: Sequence[str], groups: Mapping[tuple[str, ...], Sequence[Stats | Member]]
) -> Iterator[Metric]:
    for field, meaning in _FOOTPRINT.items():
        gauge = GaugeMetricFamily(f"epochalloc_{field}", meaning, labels=names)
        for key, members in groups.items():
            gauge.add_metric(key, sum(getattr(member, field) for member in members))
        yield gauge


def diagnosis_families(names: Sequence[str], groups: Groups) -> Iterator[Metric]:
    judged = {key: [judge([each], "verdict") for each in group] for key, group in groups.items()}
    yield verdict_family("workers", names, judged)
    survivors = GaugeMetricFamily(
        "epochalloc_survivor_bytes",
        "Live bytes that have outlived an epoch, by its label. Estimated from samples.",
        labels=[*names, "label"],
    )
    for key, diagnoses in judged.items():
        held: Counter[str] = Counter()
        for group in (group for diagnosis in diagnoses for group in diagnosis.survivors):
            if group.min_age_epochs and group.label:
                held[printable(group.label)] += group.live_bytes
        for rank, (label, _) in enumerate(held.most_common()):
            if rank >= MOST_EPOCH_LABELS:
                held[OTHER] = held.pop(label) + held[OTHER]
        for label, live_bytes in held.items():
            survivors.add_metric([*key, label], live_bytes)
    yield survivors


def cost_families(names: Sequence[str], groups: Groups, counters: bool) -> Iterator[Metric]:
    """A sum over workers falls when one of them ends, so it is a gauge histogram."""
    labels = [*names, "label"]
    peaks = (HistogramMetricFamily if counters else GaugeHistogramMetricFamily)(
        "epochalloc_message_peak_bytes", "How far a message raised live memory.", labels=labels
    )
    limits = GaugeMetricFamily(
        "epochalloc_message_limit_bytes", "The limit for one message.", labels=labels
    )
    for key, group in groups.items():
        shown: dict[str, list[Cost]] = {}
        for rank, cost in enumerate(costs_of(group, "peaks")):
            label = printable(cost.label) if rank < MOST_COST_LABELS else OTHER
            shown.setdefault(label, []).append(cost)
        for label, costs in shown.items():
            pairs = [pair for cost in costs for pair in cost.histogram]
            buckets = [
                (
                    floatToGoString(bound),  # type: ignore[no-untyped-call]
                    sum(count for peak, count in pairs if peak <= bound),
                )
                for bound in PEAK_BOUNDS
            ]
            peaks.add_metric([*key, label], buckets, sum(cost.total_peak_bytes for cost in costs))
            if limit_bytes := costs[0].limit_bytes:
                limits.add_metric([*key, label], limit_bytes)
    yield from (peaks, limits)


def verdict_family(
    what: str, names: Sequence[str], groups: dict[tuple[str, ...], list[Diagnosis]]
) -> Metric:
    meaning = f"How many {what} have each verdict."
    gauge = GaugeMetricFamily(f"epochalloc_{what}", meaning, labels=[*names, "verdict"])
    for key, diagnoses in groups.items():
        for verdict in VERDICTS:
            gauge.add_metric([*key, verdict], sum(each.verdict == verdict for each in diagnoses))
    return gauge
