"""epochalloc costs"""

import argparse
import json
from typing import NamedTuple

from epochalloc import _native
from epochalloc._diagnosis import Cost
from epochalloc._printable import printable, size
from epochalloc._reader.family import Family
from epochalloc._reader.snapshot import costs_of
from epochalloc.cli import _target

MOST_SITES = 3
LEAST_SITE_BYTES = 1 << 20


class Capacity(NamedTuple):
    """How many workers fit in a limit."""

    limit_bytes: int | None
    shared_bytes: int
    """Paid once: the master, and the pages that workers share."""
    private_bytes: int
    """Of the largest worker."""
    peak_bytes: int
    """Of the worst message."""
    workers: int | None


def configure(parser: argparse.ArgumentParser) -> None:
    _target.add_target(parser)
    parser.add_argument(
        "--limit",
        metavar="SIZE",
        type=_size,
        help="the memory that the workers have to fit in; default: their cgroup's limit",
    )


def execute(options: argparse.Namespace) -> int:
    family = _target.read_family(options.target)
    costs = costs_of([*family.snapshots, *_target.dead_children(family)])
    capacity = _capacity(family, costs, options.limit)
    if options.json:
        figures = {cost.label: cost.as_dict() for cost in costs}
        answer = {"costs": figures, "capacity": capacity and capacity._asdict()}
        print(json.dumps(_target.json_heading(family) | answer))
        return 0
    if costs:
        print(f"{'Messages':>10}{'Median':>12}{'99th pct':>12}{'Maximum':>12}  Label")
    else:
        print("No message has ended yet. Costs need epochs, from epoch() or an integration.")
    for cost in costs:
        _print_cost(cost)
    if any(cost.approximate for cost in costs):
        print("Figures marked ~ are approximate, because those messages overlapped with others.")
    if capacity:
        print("", _explain(capacity), sep="\n")
    elif options.limit:
        print("To tell how many workers fit, the service has to be running and have had messages.")
    print("", _target.heading(family), sep="\n")
    return 0


def _size(text: str) -> int:
    if not (amount := _native.parse_size(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 512M or 4G")
    return amount


def _print_cost(cost: Cost) -> None:
    peaks = cost.median_peak_bytes, cost.p99_peak_bytes, cost.max_peak_bytes
    figures = "".join(f"{'~' * cost.approximate + size(peak):>12}" for peak in peaks)
    failed = f"  ({cost.failed_count:,} failed at the limit)" if cost.failed_count else ""
    print(f"{cost.count:>10,}{figures}  {printable(cost.label) or '(no label)'}{failed}")
    for site in cost.sites[:MOST_SITES]:
        if site.live_bytes >= max(LEAST_SITE_BYTES, cost.max_peak_bytes // 10):
            place = f"{site.file}:{site.line}" if site.line else f"{site.file} {site.function}"
            print(
                printable(f"{size(site.live_bytes):>46}    {place}  {site.source or ''}".rstrip())
            )


def _capacity(family: Family, costs: list[Cost], limit_bytes: int | None) -> Capacity | None:
    busy = [each for each in family if each.snapshot and each.snapshot.stats.epochs_ended]
    # After a kill, the replacement may have had no message yet.
    workers = busy or family[1:]
    if not costs or not workers or not family.snapshots[0].running_pid:
        return None
    limit_bytes = limit_bytes or max(each.stats.limit_bytes for each in family.snapshots) or None
    # A sibling that has had no message yet is a worker too, and not a part of what is shared.
    depths = {each.depth for each in workers} - {0}
    workers += [each for each in family if each.depth in depths and each not in workers]
    shared = family.proportional_bytes - sum(each.private_bytes for each in workers)
    private = max(each.private_bytes for each in workers)
    # Where a message was refused, the next may take all that the limit allows.
    allowed = (cost.limit_bytes or 0 for cost in costs if cost.failed_count)
    peak = max([costs[0].max_peak_bytes, *allowed])
    count = max((limit_bytes - shared) // max(private + peak, 1), 0) if limit_bytes else None
    return Capacity(limit_bytes, shared, private, peak, count)


def _explain(capacity: Capacity) -> str:
    limit_bytes, shared, private, peak, count = capacity
    answer = (
        f"{count} worker{' fits' if count == 1 else 's fit'} in {size(limit_bytes)}."
        if limit_bytes
        else "To learn how many workers fit, give a memory limit with --limit."
    )
    return (
        f"{answer}\nThe service needs {size(shared)} once. Each worker needs {size(private)}"
        f" of its own, and {size(peak)} more for the worst message.\n"
        "This assumes that a worker handles one message at a time, that all may get the worst"
        " one together, and that nothing leaks."
    )
