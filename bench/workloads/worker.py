"""Runs a Python workload: python -m bench.workloads.worker WORKLOAD TAPE epoch|purge|none

Takes one command a line on standard input, as the C++ worker does:
  start   rewinds the tape with a new handler and a purged heap, and replies with 0
  next    handles a message, and replies with its checksum and the nanoseconds it took
  cpu     replies with the CPU time of all threads so far, in nanoseconds
  ledger  replies with the bytes that are live in all, live in tensors, and cached
  fork    hands over to a child, which replies with its process ID and takes the next commands
  join    ends that child; its parent replies with 0
"""

import contextlib
import gc
import importlib
import os
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NoReturn

from bench import this_process
from bench.workloads import THRESHOLDS_VARIABLE, WORKLOADS
from bench.workloads.tape import Tape

COMMANDS = ("start", "next", "cpu", "ledger", "fork", "join")


class Worker:
    def __init__(self, workload: str, tape: str, boundary: str) -> None:
        self.new_handler = importlib.import_module(WORKLOADS[workload].module).Handler
        self.tape = Tape(Path(tape))
        self.purge = this_process.find_purge()
        self.purges_each_message = boundary == "purge"
        self.scope: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
        if thresholds := os.environ.get(THRESHOLDS_VARIABLE):
            gc.set_threshold(*map(int, thresholds.split(",")))
        if boundary == "epoch":
            self.scope = importlib.import_module("epochalloc").epoch

    def start(self) -> tuple[int, ...]:
        self.tape.file.seek(0)
        self.handler = self.new_handler()
        gc.collect()
        # As vLLM does after start-up. Otherwise each full collection walks all of torch's modules.
        gc.freeze()
        self.purge()
        return (0,)

    def next(self) -> tuple[int, ...]:
        began = time.perf_counter_ns()
        with self.scope():
            checksum = self.handler.handle(self.tape)
        if self.purges_each_message:
            self.purge()
        return checksum, time.perf_counter_ns() - began

    def cpu(self) -> tuple[int, ...]:
        return (time.process_time_ns(),)

    def ledger(self) -> tuple[int, ...]:
        stats = importlib.import_module("epochalloc").stats()
        return stats.live_bytes, stats.domains["torch"].live_bytes, stats.cached_bytes

    def fork(self) -> tuple[int, ...]:
        if (child := os.fork()) == 0:
            return (os.getpid(),)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            sys.exit(f"the forked child ended with status {status}")
        return (0,)

    def join(self) -> NoReturn:
        os._exit(0)


def main() -> None:
    worker = Worker(*sys.argv[1:])
    commands = {name: getattr(worker, name) for name in COMMANDS}
    for line in sys.stdin:
        sys.stdout.write(" ".join(map(str, commands[line.strip()]())) + "\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
