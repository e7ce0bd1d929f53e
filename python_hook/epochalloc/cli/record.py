"""epochalloc record"""

import argparse
import math
import signal
import sys
import time

from epochalloc._printable import printable
from epochalloc._reader.family import Family, family_of
from epochalloc._reader.recording import Footprint, Writer
from epochalloc._reader.snapshot import Point, costs_of
from epochalloc._reader.workers import EndedError, Worker
from epochalloc.cli import _output, _target

DIAGNOSIS_EVERY_SECONDS = 30
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", metavar="PID", type=int, help="a process, and with it all below it")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="a new file")
    parser.add_argument(
        "--interval", metavar="SECONDS", type=_target.seconds, default=1.0, help="default: 1"
    )
    parser.add_argument("--duration", metavar="SECONDS", type=_target.seconds, default=math.inf)
    parser.epilog = "Runs until the process ends, the duration is over, or you press Ctrl-C."


def execute(options: argparse.Namespace) -> int:
    head, family = Worker(options.pid), family_of(options.pid)
    # Signals are taken only between readings, so that they never cut a line short.
    stops = {number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    with _output.writing(options.output, replace=False) as file:
        print(f"Recording process {head.pid}. Ctrl-C stops.", file=sys.stderr, flush=True)
        writer = Writer(file, head.pid, head.program())
        ending = _follow(head, family, writer, stops, options)
        writer.write(end=ending)
    print(printable(f"Wrote {options.output}: {ending}."), file=sys.stderr)
    return 0


def _follow(
    head: Worker,
    family: Family,
    writer: Writer,
    stops: set[signal.Signals],
    options: argparse.Namespace,
) -> str:
    """Returns why it stopped."""
    for point in family.snapshots[0].history if len(family) == len(family.snapshots) == 1 else ():
        writer.write(point=point._asdict())
    deadline = time.monotonic() + options.duration
    written, due = None, 0.0
    # By PID, the time of the last spike that was written.
    spikes_until: dict[int, float] = {}
    try:
        while True:
            writer.write(point=_point_of(family)._asdict())
            _write_spikes(family, writer, spikes_until)
            if family.snapshots:
                state = family.diagnose("verdict").verdict, sum(s.walks for s in family.snapshots)
                if state != written or time.monotonic() >= due:
                    _write_diagnosis(family, writer)
                    written, due = state, time.monotonic() + DIAGNOSIS_EVERY_SECONDS
            if (left := deadline - time.monotonic()) <= 0:
                return "the duration was over"
            if signal.sigtimedwait(stops, min(options.interval, left)):
                return "the recording was stopped"
            latest = family_of(head.pid)
            head.published()
            family = latest
    except EndedError:
        return f"process {head.pid} ended"
    finally:
        if family.snapshots:
            _write_diagnosis(family, writer)


def _point_of(family: Family) -> Point:
    """Where processes share pages, each one's ledger counts in proportion to its share of them."""
    epochs, ledger = 0, [0] * 4
    for member in family:
        if member.snapshot:
            last = member.snapshot.history[-1]
            share = min(member.proportional_bytes / max(member.rss_bytes, 1), 1)
            epochs += last.epochs
            ledger = [
                total + int(share * part) for total, part in zip(ledger, last[2:6], strict=True)
            ]
    live, cached, fragmented, metadata = ledger
    total = family.proportional_bytes
    kernel = family[0].rss_bytes if len(family) == 1 else total
    now = round(time.time(), 3)
    return Point(now, epochs, live, cached, fragmented, metadata, kernel, total, len(family))


def _write_spikes(family: Family, writer: Writer, written_until: dict[int, float]) -> None:
    for snapshot in family.snapshots:
        for spike in sorted(snapshot.spikes):
            # Each snapshot works out the same spike's time anew, and a little differently.
            if spike.unix_seconds > written_until.get(snapshot.running_pid, 0) + 0.05:
                written_until[snapshot.running_pid] = spike.unix_seconds
                writer.write(spike=spike._asdict())


def _write_diagnosis(family: Family, writer: Writer) -> None:
    writer.write(diagnosis=family.diagnose().as_dict() | {"text": ""})
    writer.write(costs=[each.as_dict() | {"histogram": []} for each in costs_of(family.snapshots)])
    private = sum(member.private_bytes for member in family)
    writer.write(footprint=Footprint(private, family.proportional_bytes)._asdict())
