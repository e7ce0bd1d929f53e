"""epochalloc stats"""

import argparse
import json

from epochalloc import _native
from epochalloc._text import size
from epochalloc.cli import _target


def configure(parser: argparse.ArgumentParser) -> None:
    _target.add_target(parser)


def execute(options: argparse.Namespace) -> int:
    snapshot, worker = _target.read_target(options.target)
    stats = snapshot.stats
    with _target.reading():
        rss_bytes = worker.kernel_bytes() if worker else None
    if rss_bytes is None:
        rss_bytes = snapshot.history[-1].kernel_bytes
    private, proportional = (
        _native.footprint_of(worker.pid)
        if worker
        else (stats.private_bytes, stats.proportional_bytes)
    )
    if options.json:
        fields = _target.json_heading(snapshot, worker) | {"rss_bytes": rss_bytes}
        footprint = {"private_bytes": private, "proportional_bytes": proportional}
        print(json.dumps(fields | stats.as_dict() | footprint))
        return 0
    rows = [
        ("live", stats.live_bytes, f"peak {size(stats.peak_live_bytes)}"),
        *((f"  {name}", domain.live_bytes, "") for name, domain in stats.domains.items()),
        ("cached", stats.cached_bytes, f"budget {size(stats.budget_bytes)}"),
        ("fragmented", stats.fragmented_bytes, ""),
        ("metadata", stats.metadata_bytes, ""),
        ("resident", stats.resident_bytes, f"peak {size(stats.peak_resident_bytes)}"),
        ("outside", stats.outside_bytes, "an estimate"),
        ("RSS now" if worker else "RSS", rss_bytes, "anonymous and shared"),
        ("private", private, "mapped by no other process"),
        ("proportional", proportional, "with its share of the rest"),
        ("released", stats.purged_bytes, f"in {stats.purge_calls:,} calls"),
        ("collected", stats.collected_bytes, f"in {stats.collections:,} runs of the collector"),
    ]
    print(_target.heading(snapshot, worker))
    for name, amount, remark in rows:
        print(f"  {name:<12}{size(amount):>11}  {remark}".rstrip())
    print(f"  {'epochs':<12}{stats.epochs_ended:>11,}")
    return 0
