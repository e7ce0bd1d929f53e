"""epochalloc stats"""

import argparse
import json

from epochalloc._printable import size
from epochalloc.cli import _target


def configure(parser: argparse.ArgumentParser) -> None:
    _target.add_target(parser)


def execute(options: argparse.Namespace) -> int:
    family = _target.read_family(options.target, alone=True)
    member, stats = family[0], family.snapshots[0].stats
    rss_bytes, private, proportional = member[-3:]
    if options.json:
        figures = {
            "rss_bytes": rss_bytes,
            "private_bytes": private,
            "proportional_bytes": proportional,
        }
        print(json.dumps(_target.json_heading(family) | stats.as_dict() | figures))
        return 0
    rows = [
        ("live", stats.live_bytes, f"peak {size(stats.peak_live_bytes)}"),
        *((f"  {name}", domain.live_bytes, "") for name, domain in stats.domains.items()),
        ("cached", stats.cached_bytes, f"budget {size(stats.budget_bytes)}"),
        ("fragmented", stats.fragmented_bytes, ""),
        ("metadata", stats.metadata_bytes, ""),
        ("resident", stats.resident_bytes, f"peak {size(stats.peak_resident_bytes)}"),
        ("outside", stats.outside_bytes, "an estimate"),
        ("RSS", rss_bytes, "anonymous and shared"),
        ("private", private, "mapped by no other process"),
        ("proportional", proportional, "with its share of the rest"),
        ("released", stats.purged_bytes, f"in {stats.purge_calls:,} calls"),
        ("collected", stats.collected_bytes, f"in {stats.collections:,} runs of the collector"),
    ]
    print(_target.heading(family))
    for name, amount, remark in rows:
        print(f"  {name:<12}{size(amount):>11}  {remark}".rstrip())
    print(f"  {'epochs':<12}{stats.epochs_ended:>11,}")
    return 0
