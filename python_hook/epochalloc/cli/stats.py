"""epochalloc stats"""

import argparse
import json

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
    if options.json:
        fields = _target.json_heading(snapshot, worker) | {"rss_bytes": rss_bytes}
        print(json.dumps(fields | stats.as_dict()))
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
        ("released", stats.purged_bytes, f"in {stats.purge_calls:,} calls"),
        ("collected", stats.collected_bytes, f"in {stats.collections:,} runs of the collector"),
    ]
    print(_target.heading(snapshot, worker))
    for name, amount, remark in rows:
        print(f"  {name:<11}{size(amount):>11}  {remark}".rstrip())
    print(f"  {'epochs':<11}{stats.epochs_ended:>11,}")
    return 0
