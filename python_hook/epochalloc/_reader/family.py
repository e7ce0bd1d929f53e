"""A service: a process with all that are below it, whose proportional memory adds up."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from epochalloc import _native
from epochalloc._diagnosis import Diagnosis
from epochalloc._reader import UnreadableError
from epochalloc._reader.snapshot import Snapshot, judge
from epochalloc._reader.workers import Worker, ask_for_holders, is_preloaded


class Member(NamedTuple):
    pid: int
    depth: int
    """0 for the head of a family."""
    program: str
    snapshot: Snapshot | None
    """None if it publishes nothing."""
    has_lost_preload: bool
    rss_bytes: int
    private_bytes: int
    proportional_bytes: int


class Family(list[Member]):
    """Parents come before their children, and the larger child first."""

    @property
    def snapshots(self) -> list[Snapshot]:
        return [member.snapshot for member in self if member.snapshot]

    @property
    def proportional_bytes(self) -> int:
        return sum(member.proportional_bytes for member in self)

    def diagnose(
        self, question: str = "diagnosis", walked: list[Snapshot] | None = None
    ) -> Diagnosis:
        others = sum(member.proportional_bytes for member in self if not member.snapshot)
        return judge(self.snapshots, question, walked, others)

    def find_holders(self, seconds: float) -> list[Snapshot]:
        """Has the members walk their objects, and returns the snapshots of those that answered."""
        answers = ask_for_holders([member.pid for member in self if member.snapshot], seconds)
        for index, member in enumerate(self):
            if answer := answers.get(member.pid):
                answer.proportional_bytes = member.proportional_bytes
                self[index] = member._replace(snapshot=answer)
        return list(answers.values())


class _Process(NamedTuple):
    parent: int
    stack: int
    """Its address, which processes have in common if they were forked from one another."""


def family_of(pid: int) -> Family:
    """The process, and all that are below it."""
    processes, worker = _read_processes(), Worker(pid)
    family = Family(_members(pid, processes, 0, worker.has_lost_preload()))
    worker.published()  # says why, if it could not be read
    return family


def families(pid: int | None = None) -> list[Family]:
    """All that have a worker in them, the largest first; or the one that `pid` was forked in."""
    processes = _read_processes()
    publishing = set(filter(_publishes, processes)) if pid is None else set()

    def ancestors(pid: int) -> Iterator[int]:
        while (pid := processes[pid].parent) in processes:
            yield pid

    def head_of(child: int) -> int:
        for parent in ancestors(child):
            is_fork = processes[parent].stack == processes[child].stack != 0
            if not is_fork and not (pid is None and (parent in publishing or is_preloaded(parent))):
                break
            child = parent
        return child

    if pid is not None and pid not in processes:
        raise UnreadableError(f"process {pid} is not running")
    heads = set(map(head_of, publishing if pid is None else [pid]))
    # A worker may lie below another, beyond a process that is neither.
    found = [
        Family(_members(h, processes, 0, False)) for h in heads if heads.isdisjoint(ancestors(h))
    ]
    return sorted(filter(None, found), key=lambda family: -family.proportional_bytes)


def _publishes(pid: int) -> bool:
    try:
        return Worker(pid).published() is not None
    except UnreadableError:
        return False


def _members(
    pid: int, processes: dict[int, _Process], depth: int, should_be_preloaded: bool
) -> Iterator[Member]:
    preloaded = is_preloaded(pid)
    with contextlib.suppress(UnreadableError):
        worker = Worker(pid)
        private, proportional = _native.footprint_of(pid)
        if snapshot := worker.published():
            snapshot.proportional_bytes = proportional
        lost = should_be_preloaded and not preloaded
        rss = worker.kernel_bytes() or 0
        yield Member(pid, depth, worker.program(), snapshot, lost, rss, private, proportional)
    below = [
        Family(_members(child, processes, depth + 1, should_be_preloaded or preloaded))
        for child, process in processes.items()
        if process.parent == pid
    ]
    for branch in sorted(below, key=lambda branch: -branch.proportional_bytes):
        yield from branch


def _read_processes() -> dict[int, _Process]:
    """All but this one."""
    processes = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdecimal()):
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            if pid != os.getpid() and fields:
                processes[pid] = _Process(int(fields[1]), int(fields[25]))
    return processes
