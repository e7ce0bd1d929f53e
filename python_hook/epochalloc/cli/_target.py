"""What the commands that read a worker share."""

import argparse
import contextlib
import itertools
import math
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from epochalloc._printable import printable
from epochalloc._reader import UnreadableError, deaths, recording
from epochalloc._reader.family import Family, Member, family_of
from epochalloc._reader.snapshot import Snapshot, judge
from epochalloc._reader.workers import EndedError, Worker, read_snapshot_file
from epochalloc.cli import CommandError

JSON_VERSION = 1
MOST_DEATHS = 5
MOST_DEATHS_READ = 64


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="PID|FILE",
        help="a process that is running or was killed, a snapshot, or a directory of snapshots",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def seconds(text: str) -> float:
    """For argparse."""
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(text.strip().removesuffix("s"))) and 0 < value < 1e9:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def file_of(path: str) -> str:
    """A directory stands for the snapshot of the worker that died last."""
    if not os.path.isdir(path):
        return path
    if not os.access(path, os.R_OK | os.X_OK):
        raise CommandError(f"cannot read {path}: Permission denied")
    if not (files := deaths.files(Path(path))):
        raise CommandError(f"{path} holds no snapshot of a worker that has died")
    if len(files) > 1:
        print(printable(f"Reading the newest of {len(files)}: {files[0]}"), file=sys.stderr)
        print(*describe_deaths(read_dead(files[1:])), sep="\n", file=sys.stderr)
    return str(files[0])


def read_dead(files: list[Path]) -> Iterator[Snapshot]:
    for file in files:
        with contextlib.suppress(UnreadableError):
            yield read_snapshot_file(str(file), is_known_dead=True)


def dead_children(family: Family) -> list[Snapshot]:
    """The killed workers of a running service, the latest first."""
    parents = {each.pid: each.start_ticks for each in family.snapshots if each.running_pid}
    # A master may publish nothing.
    parents = {member.pid: 0 for member in family if parents} | parents
    return [
        each
        for each in read_dead(deaths.files()[:MOST_DEATHS_READ] if parents else [])
        if each.start_ticks >= parents.get(each.parent_pid, math.inf)
    ]


def describe_deaths(dead: Iterable[Snapshot]) -> Iterator[str]:
    for snapshot in itertools.islice(dead, MOST_DEATHS):
        when = time.strftime("%F %T", time.localtime(snapshot.unix_seconds))
        summary = judge([snapshot], "verdict").summary
        yield printable(f"Process {snapshot.pid} was killed at about {when}. {summary}")


def read_family(target: str, alone: bool = False) -> Family:
    """It has at least one snapshot. With `alone`, it is that of the process itself."""
    if target.strip().isdecimal():
        try:
            return _running_family(int(target), alone)
        except EndedError:
            if not (files := deaths.files(pid=int(target))):
                raise
        target = str(files[0])
    target = file_of(target)
    if os.path.isfile(target) and recording.is_recording(target):
        raise CommandError(f"{target} is a recording: open it with `epochalloc report`")
    snapshot = read_snapshot_file(target)
    stats, rss_bytes = snapshot.stats, snapshot.history[-1].kernel_bytes
    figures = rss_bytes, stats.private_bytes, stats.proportional_bytes
    return Family([Member(snapshot.pid, 0, snapshot.program, snapshot, False, *figures)])


def _running_family(pid: int, alone: bool) -> Family:
    while True:
        family = family_of(pid)
        family = Family(family[:1]) if alone else family
        if family.snapshots:
            return family
        Worker(pid).snapshot()  # says why there is none, unless it has just appeared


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
        "has_died": family.snapshots[0].has_died,
        "processes": [{name: getattr(member, name) for name in fields} for member in family],
    }


def lost_preloads(members: list[Member]) -> list[str]:
    return [
        f"Process {member.pid} has lost its hooks: it did not get its parent's LD_PRELOAD."
        for member in members
        if member.has_lost_preload
    ]
