"""A worker's forked child, and the account of its memory."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import pytest

from bench import BenchError, memory
from bench.compare.worker_process import WorkerProcess
from bench.console import MIB
from bench.workloads import documents, tape
from tests.support.processes import environment, python_command

OVERWRITES_INHERITED_PAGES = """
    import sys
    from bench.workloads.worker import Worker

    inherited = bytearray(b"x" * (64 << 20))
    for line in sys.stdin:
        if line == "write\\n":
            inherited[::4096] = bytes(len(inherited) // 4096)
        print(*(Worker.fork(None) if line == "fork\\n" else [0]), flush=True)
"""


@pytest.fixture
def worker(tmp_path):
    tape.record(tmp_path / "tape", documents.frames(1))
    program = [sys.executable, "-m", "bench.workloads.worker", "documents"]
    process = WorkerProcess("worker", [*program, tmp_path / "tape", "none"], environment())
    with contextlib.closing(process):
        process.ask("start")
        yield process


def test_an_inherited_page_counts_once_it_is_written(request):
    process = WorkerProcess("writer", python_command(OVERWRITES_INHERITED_PAGES), environment())
    request.addfinalizer(process.close)
    process.fork()
    assert memory.private_bytes(process.pid) < 16 * MIB < memory.resident_bytes(process.pid)
    process.ask("write")
    assert memory.private_bytes(process.pid) > 64 * MIB


def test_the_parent_takes_over_again_after_a_join(worker):
    parent = worker.pid
    worker.fork()
    child, checksum = worker.pid, worker.ask("next")[0]
    worker.join()
    assert worker.pid == parent != child
    assert not Path(f"/proc/{child}").exists()
    worker.ask("start")
    assert worker.ask("next")[0] == checksum


def test_a_child_that_dies_is_reported(worker):
    worker.fork()
    os.kill(worker.pid, signal.SIGKILL)
    with pytest.raises(BenchError, match="the forked child ended with status -9"):
        worker.ask("next")


def test_closing_leaves_no_child(worker):
    worker.fork()
    child = worker.pid
    worker.close()
    assert not Path(f"/proc/{child}").exists()
