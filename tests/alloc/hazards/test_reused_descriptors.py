"""The program's descriptors are its own: a file that we opened in the background could take one."""

import re

from epochalloc._reader.workers import Worker
from tests.alloc.hazards.running import finish, started, wait_for_grown_mapping
from tests.support.child import wait_until
from tests.support.processes import Mode, python_command

# Each line starts with the thread's ID.
STRACE = ("strace", "-f", "--seccomp-bpf", "-e", "trace=/^(open|pipe|memfd|prctl|close_range)")

# It leaks, so holders are searched for, and it keeps closing the memfd between its allocations.
DAEMON = """
import os, time, epochalloc
from epochalloc._reader.workers import Worker

kept = []
deadline = time.monotonic() + 50
while not ((snapshot := Worker(os.getpid()).published()) and snapshot.walks):
    assert time.monotonic() < deadline
    os.closerange(3, 100)
    time.sleep(0.02)
    with epochalloc.epoch():
        kept.append(b"x" * 500_000)
os.closerange(3, 100)
time.sleep(2)
"""


def trace_our_threads(trace):
    """The names of our threads, and the descriptors that they made in the program's table."""
    names, apart, trespasses = {}, set(), []
    for line in trace.read_text().splitlines():
        thread, call = line.split(maxsplit=1)
        if name := re.match(r'prctl\(PR_SET_NAME, "(epochalloc-\w+)', call):
            names[thread] = name[1]
        elif "CLOSE_RANGE_UNSHARE" in call:
            apart.add(thread)
        elif thread in names and thread not in apart and re.match("open|pipe|memfd", call):
            trespasses.append((names[thread], call))
    return set(names.values()), trespasses


def test_open_returns_the_lowest_free_descriptor(c_program):
    with started(*c_program("reused_descriptors")) as program:
        assert finish(program) == "0\n"


def test_the_background_thread_opens_no_file(c_program, tmp_path):
    trace, folder = tmp_path / "trace", tmp_path / "snapshots"
    folder.mkdir()
    command = (*STRACE, "-o", trace, *c_program("busy_worker"), "everything")
    with started(*command, env={"EPOCHALLOC_SNAPSHOT_DIR": folder}) as worker:
        wait_for_grown_mapping(worker, folder.iterdir)
        finish(worker)
    assert trace_our_threads(trace) == ({"epochalloc-idle", "epochalloc-file"}, [])


def test_no_thread_of_ours_takes_a_descriptor_from_a_python_daemon(tmp_path):
    trace = tmp_path / "trace"
    command = (*STRACE, "-o", trace, *python_command(DAEMON, Mode.PRELOADED))
    with started(*command, env={"EPOCHALLOC_HOLDERS": "auto"}) as daemon:
        finish(daemon)
    threads = {f"epochalloc-{name}" for name in ("idle", "file", "wait", "walk")}
    assert trace_our_threads(trace) == (threads, [])


def test_a_program_that_grows_outside_the_heap_and_blocks_is_published(c_program):
    with started(*c_program("grows_and_blocks"), env={"EPOCHALLOC_IDLE": "60s"}) as program:
        worker = Worker(program.pid)
        program.stdout.readline()
        assert worker.published() is None
        program.stdin.write("\n")
        program.stdin.flush()
        wait_until(worker.published)
        finish(program)
