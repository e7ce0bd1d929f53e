"""Snapshots as Prometheus metric families, with every set of labels bounded."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from epochalloc._diagnosis import Diagnosis
from epochalloc._printable import printable
from epochalloc._reader.family import Member
from epochalloc._reader.shapes import fields_of
from epochalloc._reader.snapshot import Snapshot, judge
from epochalloc._stats import DOMAINS, Stats

MOST_EPOCH_LABELS = 16
OTHER = "(other)"
VERDICTS = get_args(fields_of(Diagnosis)["verdict"])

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


def verdict_family(
    what: str, names: Sequence[str], groups: dict[tuple[str, ...], list[Diagnosis]]
) -> Metric:
    meaning = f"How many {what} have each verdict."
    gauge = GaugeMetricFamily(f"epochalloc_{what}", meaning, labels=[*names, "verdict"])
    for key, diagnoses in groups.items():
        for verdict in VERDICTS:
            gauge.add_metric([*key, verdict], sum(each.verdict == verdict for each in diagnoses))
    return gauge
