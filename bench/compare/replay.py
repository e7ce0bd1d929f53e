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

    def alone(self, worker: WorkerProcess, sleepers: Executor) -> Future[Sizes]:
        """Returns after the last message. The pass is complete once the worker has idled."""
        self._begin(worker)
        memory.restart_peak(worker.pid)
        start, sizes = memory.resident_bytes(worker.pid), []
        for expected in self.checksums:
            self._handle(worker, expected)
            sizes.append(memory.resident_bytes(worker.pid))
        peak = max(memory.peak_bytes(worker.pid), *sizes)

        def after_idling() -> Sizes:
            time.sleep(self.idle_seconds)
            return Sizes(start, sizes, peak, memory.resident_bytes(worker.pid))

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
        return [Times.of(seconds[w], (w.ask("cpu")[0] - cpu_before[w]) / 1e9) for w in workers]

    def _begin(self, worker: WorkerProcess) -> None:
        worker.ask("start")

    def _handle(self, worker: WorkerProcess, expected: int) -> float:
        """Returns the seconds that the next message took."""
        checksum, nanoseconds = worker.ask("next")
        if checksum != expected:
            raise BenchError(f"{worker.name} computed a different result")
        if self.pause_seconds:
            time.sleep(self.pause_seconds)
        return nanoseconds / 1e9
