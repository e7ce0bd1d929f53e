"""Workers with their parents and children, whose proportional memory adds up."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from epochalloc import _native
from epochalloc._observe import UnreadableError
from epochalloc._observe.snapshot import Snapshot
from epochalloc._observe.workers import Worker, all_workers, is_preloaded


class Member(NamedTuple):
    pid: int
    depth: int
    """0 for the head of a family."""
    program: str
    snapshot: Snapshot | None
    """None if it publishes nothing."""
    lost_hooks: tuple[str, ...]
    rss_bytes: int
    private_bytes: int
    proportional_bytes: int


class _Process(NamedTuple):
    parent: int
    program: str
    stack: int
    """Its address, which processes have in common if they were forked from one another."""


def families(pid: int | None = None) -> list[list[Member]]:
    """Parents come before children, and the larger first. `pid` chooses one family."""
    processes = _read_processes()
    snapshots = {worker.pid: snapshot for worker, snapshot in all_workers()}
    children: dict[int, list[int]] = {}
    for child, process in processes.items():
        children.setdefault(process.parent, []).append(child)

    def head_of(pid: int, through_exec: bool) -> int:
        while (parent := processes[pid].parent) in processes and (
            processes[parent].stack == processes[pid].stack != 0
            or (through_exec and (parent in snapshots or is_preloaded(parent)))
        ):
            pid = parent
        return pid

    def members(pid: int, depth: int, should_be_preloaded: bool) -> Iterator[Member]:
        snapshot, preloaded = snapshots.get(pid), is_preloaded(pid)
        lost = snapshot.lost_hooks if snapshot else ()
        if should_be_preloaded and not preloaded:
            lost = ("preload",)
        private, proportional = _native.footprint_of(pid)
        with contextlib.suppress(UnreadableError):
            rss = Worker(pid).kernel_bytes() or 0
            program = processes[pid].program
            yield Member(pid, depth, program, snapshot, lost, rss, private, proportional)
        below = [
            list(members(child, depth + 1, should_be_preloaded or preloaded))
            for child in children.get(pid, ())
        ]
        for branch in sorted(below, key=_total, reverse=True):
            yield from branch

    if pid is None:
        heads = {head_of(worker, True) for worker in snapshots if worker in processes}
        # A worker may lie below another, beyond a process that is neither.
        heads -= {below for head in heads for below in _descendants(head, children)}
    elif pid in processes:
        heads = {head_of(pid, False)}
    else:
        raise UnreadableError(f"process {pid} is not running")
    found = [list(members(head, 0, False)) for head in heads]
    return sorted(filter(None, found), key=_total, reverse=True)


def _total(members: list[Member]) -> int:
    return sum(member.proportional_bytes for member in members)


def _descendants(pid: int, children: dict[int, list[int]]) -> Iterator[int]:
    for child in children.get(pid, ()):
        yield child
        yield from _descendants(child, children)


def _read_processes() -> dict[int, _Process]:
    """All but this one."""
    processes = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{pid}/stat").read_text(errors="replace")
            program, _, rest = text.partition("(")[2].rpartition(")")
            fields = rest.split()
            if pid != os.getpid() and fields:
                processes[pid] = _Process(int(fields[1]), program, int(fields[25]))
    return processes
