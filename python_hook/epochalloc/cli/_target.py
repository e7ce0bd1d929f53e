"""What the commands that read a worker share."""

import argparse
import contextlib
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

from epochalloc._printable import printable
from epochalloc._reader import recording
from epochalloc._reader.family import Family, Member, family_of
from epochalloc._reader.workers import Worker, read_snapshot_file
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


def read_family(target: str, alone: bool = False) -> Family:
    """It has at least one snapshot. With `alone`, it is that of the process itself."""
    if target.strip().isdecimal():
        family = family_of(int(target))
        family = Family(family[:1]) if alone else family
        if not family.snapshots:
            Worker(int(target)).snapshot()  # says why there is none, unless it has just appeared
            return read_family(target, alone)
        return family
    target = file_of(target)
    if os.path.isfile(target) and recording.is_recording(target):
        raise CommandError(f"{target} is a recording: open it with `epochalloc report`")
    snapshot = read_snapshot_file(target)
    stats, rss_bytes = snapshot.stats, snapshot.history[-1].kernel_bytes
    figures = rss_bytes, stats.private_bytes, stats.proportional_bytes
    return Family([Member(snapshot.pid, 0, snapshot.program, snapshot, False, *figures)])


def heading(family: Family) -> str:
    head, taken = family[0], max(each.unix_seconds for each in family.snapshots)
    below = f" and {len(family) - 1} below it" if len(family) > 1 else ""
    if family.snapshots[0].running_pid:
        when = f"{max(time.time() - taken, 0):.1f} s ago"
    else:
        when = time.strftime("at %F %T %Z", time.localtime(taken))
    return printable(f"This is {head.program}, process {head.pid}{below}, as recorded {when}.")


def json_heading(family: Family) -> dict[str, Any]:
    fields = "pid", "program", "private_bytes", "proportional_bytes"
    return {
        "version": JSON_VERSION,
        "pid": family[0].pid,
        "program": family[0].program,
        "unix_seconds": max(each.unix_seconds for each in family.snapshots),
        "processes": [{name: getattr(member, name) for name in fields} for member in family],
    }


def lost_preloads(members: list[Member]) -> list[str]:
    return [
        f"Process {member.pid} has lost its hooks, as it was started without its parent's LD_PRELOAD."
        for member in members
        if member.has_lost_preload
    ]
