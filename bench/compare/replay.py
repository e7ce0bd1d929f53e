"""Passes over the recorded messages: alone for memory, and two in turns for time."""

import time
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from bench import BenchError, memory
from bench.compare.figures import Race, Sizes, Times
from bench.compare.worker_process import WorkerProcess

# Noise falls on both racers alike only if there are many turns, and each of them is short.
LEAST_TURNS = 75
MOST_MESSAGES_PER_TURN = 4


@dataclass(frozen=True)
class Replay:
    checksums: Sequence[int]  # the result that each message must have
    pause_seconds: float = 0
    idle_seconds: float = 0
    forked: bool = False  # each pass is served by a new child of the worker

    def alone(self, worker: WorkerProcess, sleepers: Executor) -> Future[Sizes]:
        """Returns after the last message. The pass is complete once the worker has idled."""
        self._begin(worker)
        read = memory.private_bytes if self.forked else memory.resident_bytes
        start, sizes, peak = read(worker.pid), [], 0
        for expected in self.checksums:
            memory.restart_peak(worker.pid)
            self._handle(worker, expected)
            sizes.append(read(worker.pid))
            # The kernel has a high-water mark only for RSS, which counts inherited pages too.
            peak = max(peak, sizes[-1] + memory.bytes_below_peak(worker.pid))

        def after_idling() -> Sizes:
            time.sleep(self.idle_seconds)
            idle = read(worker.pid)
            worker.join()
            return Sizes(start, sizes, peak, idle)

        return sleepers.submit(after_idling)

    def race(self, baseline: WorkerProcess, rival: WorkerProcess) -> Race:
        """Only two, since a worker that waits long for its turn starts to release on its timers."""
        return Race(*self.in_turns(baseline, rival))

    def in_turns(self, *workers: WorkerProcess) -> list[Times]:
        """The order reverses at each turn, since the later worker finds the messages cached."""
        for worker in workers:
            self._begin(worker)
        # The worker's own clock counts nanoseconds, where /proc/PID/stat has ticks of 10 ms.
        cpu_before = {worker: worker.ask("cpu")[0] for worker in workers}
        seconds: dict[WorkerProcess, list[float]] = {worker: [] for worker in workers}
        stride = max(1, min(len(self.checksums) // LEAST_TURNS, MOST_MESSAGES_PER_TURN))
        order = list(workers)
        for first in range(0, len(self.checksums), stride):
            for worker in order:
                for expected in self.checksums[first : first + stride]:
                    seconds[worker].append(self._handle(worker, expected))
            order.reverse()
        times = [Times.of(seconds[w], (w.ask("cpu")[0] - cpu_before[w]) / 1e9) for w in workers]
        for worker in workers:
            worker.join()
        return times

    def _begin(self, worker: WorkerProcess) -> None:
        worker.ask("start")
        if self.forked:
            worker.fork()

    def _handle(self, worker: WorkerProcess, expected: int) -> float:
        """Returns the seconds that the next message took."""
        checksum, nanoseconds = worker.ask("next")
        if checksum != expected:
            raise BenchError(f"{worker.name} computed a different result")
        if self.pause_seconds:
            time.sleep(self.pause_seconds)
        return nanoseconds / 1e9
