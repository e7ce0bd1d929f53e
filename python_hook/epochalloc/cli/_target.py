"""What the commands that read a worker share."""

import argparse
import contextlib
import math
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from epochalloc._observe import UnreadableError, recording
from epochalloc._observe.snapshot import Snapshot
from epochalloc._observe.workers import Worker, read_snapshot_file
from epochalloc._printable import printable
from epochalloc.cli import CommandError

JSON_VERSION = 1


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="PID|FILE",
        help="a running process, the snapshot of one that was killed, or a directory of snapshots",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def seconds(text: str) -> float:
    """For argparse."""
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(text.strip().removesuffix("s"))) and 0 < value < 1e9:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


@contextlib.contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except UnreadableError as error:
        raise CommandError(str(error)) from None


def file_of(path: str) -> str:
    """A directory stands for its newest snapshot."""
    if not os.path.isdir(path):
        return path
    try:
        files = [file for file in Path(path).iterdir() if file.match("epochalloc-*.snapshot")]
        newest = max(files, key=os.path.getmtime, default=None)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    if newest is None:
        raise CommandError(f"{path} holds no snapshot: only a running or killed worker has one")
    if len(files) > 1:
        print(printable(f"Reading the newest of {len(files)}: {newest}"), file=sys.stderr)
    return str(newest)


def read_target(target: str) -> tuple[Snapshot, Worker | None]:
    with reading():
        if target.strip().isdecimal():
            worker = Worker(int(target))
            return worker.snapshot(), worker
        target = file_of(target)
        if os.path.isfile(target) and recording.is_recording(target):
            raise CommandError(f"{target} is a recording: open it with `epochalloc report`")
        return read_snapshot_file(target), None


def heading(snapshot: Snapshot, worker: Worker | None) -> str:
    if worker is None:
        when = time.strftime("%F %T %Z", time.localtime(snapshot.unix_seconds))
        return printable(f"{snapshot.program}, process {snapshot.pid}, as it was at {when}")
    age = max(time.time() - snapshot.unix_seconds, 0)
    return printable(f"{snapshot.program}, process {worker.pid}, as it was {age:.1f} s ago")


def json_heading(snapshot: Snapshot, worker: Worker | None) -> dict[str, Any]:
    return {
        "version": JSON_VERSION,
        "pid": worker.pid if worker else snapshot.pid,
        "program": snapshot.program,
        "unix_seconds": snapshot.unix_seconds,
    }
