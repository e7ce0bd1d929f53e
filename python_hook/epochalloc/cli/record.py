"""epochalloc record"""

import argparse
import math
import signal
import sys
import time

from epochalloc import _native
from epochalloc._observe import UnreadableError
from epochalloc._observe.recording import Footprint, Writer
from epochalloc._observe.snapshot import Snapshot
from epochalloc._observe.workers import Worker
from epochalloc._printable import printable
from epochalloc.cli import _output, _target

DIAGNOSIS_EVERY_SECONDS = 30
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", metavar="PID", type=int)
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="a new file")
    parser.add_argument(
        "--interval", metavar="SECONDS", type=_target.seconds, default=1.0, help="default: 1"
    )
    parser.add_argument("--duration", metavar="SECONDS", type=_target.seconds, default=math.inf)
    parser.epilog = "Runs until the process ends, the duration is over, or you press Ctrl-C."


def execute(options: argparse.Namespace) -> int:
    with _target.reading():
        worker = Worker(options.pid)
        first = worker.snapshot()
    # Signals are taken only between readings, so that they never cut a line short.
    stops = {number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    with _output.writing(options.output, replace=False) as file:
        print(f"Recording process {worker.pid}. Ctrl-C stops.", file=sys.stderr, flush=True)
        writer = Writer(file, worker.pid, first.program)
        ending = _follow(worker, first, writer, stops, options)
        writer.end(ending)
    print(printable(f"Wrote {options.output}: {ending}."), file=sys.stderr)
    return 0


def _follow(
    worker: Worker,
    snapshot: Snapshot,
    writer: Writer,
    stops: set[signal.Signals],
    options: argparse.Namespace,
) -> str:
    """Returns why it stopped."""
    for point in snapshot.history:
        writer.add_point(point)
    _diagnose(worker, snapshot, writer)
    diagnosed, diagnosed_at = snapshot, time.monotonic()
    deadline = diagnosed_at + options.duration
    ending = "the duration was over"
    while (left := deadline - time.monotonic()) > 0:
        if _wait(stops, min(options.interval, left)):
            ending = "the recording was stopped"
            break
        try:
            # A process that has closed its descriptor, or called exec, may soon publish again.
            snapshot = worker.published() or snapshot
            kernel_bytes = worker.kernel_bytes()
        except UnreadableError as error:
            ending = str(error).partition(".\n")[0].replace("is not running", "ended")
            break
        last = snapshot.history[-1]
        writer.add_point(
            last._replace(
                unix_seconds=round(time.time(), 3), kernel_bytes=kernel_bytes or last.kernel_bytes
            )
        )
        overdue = time.monotonic() - diagnosed_at >= DIAGNOSIS_EVERY_SECONDS
        has_walked = snapshot.walk.walks != diagnosed.walk.walks
        if overdue or has_walked or snapshot.verdict != diagnosed.verdict:
            _diagnose(worker, snapshot, writer)
            diagnosed, diagnosed_at = snapshot, time.monotonic()
    if snapshot is not diagnosed:
        _diagnose(worker, snapshot, writer)
    return ending


def _diagnose(worker: Worker, snapshot: Snapshot, writer: Writer) -> None:
    writer.add_diagnosis(snapshot.diagnosis())
    if (footprint := Footprint(*_native.footprint_of(worker.pid))).proportional_bytes:
        writer.add_footprint(footprint)


def _wait(stops: set[signal.Signals], seconds: float) -> bool:
    """True if one of the signals came."""
    received = signal.sigtimedwait(stops, seconds)
    return received is not None and received.si_signo in stops
