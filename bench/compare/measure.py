"""Runs one workload under each setup, in interleaved rounds."""

import contextlib
import importlib
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench import BenchError, memory, native
from bench.allocators import Allocator
from bench.compare.figures import Comparison, Round, summarise
from bench.compare.setups import BASELINE, SETUPS, Setup
from bench.compare.worker_process import WorkerProcess
from bench.console import MIB
from bench.workloads import Workload, tape

WARM_UP_MESSAGES = 4


@dataclass(frozen=True)
class Plan:
    setups: Sequence[Setup]  # the baseline is one of them
    allocators: Mapping[str, Allocator]  # epochalloc is one of them, since it counts live bytes
    rounds: int
    scale: float
    pause_seconds: float
    idle_seconds: float

    @property
    def steps_per_workload(self) -> int:
        """Each setup's start and rounds, and the count of live bytes."""
        return len(self.setups) * (1 + self.rounds) + 1


class Trial:
    """One workload's recorded messages, and the workers that replay them."""

    def __init__(self, workload: Workload, plan: Plan, cleanup: contextlib.ExitStack) -> None:
        self.workload, self.plan, self.cleanup = workload, plan, cleanup
        self.count = max(1, round(workload.messages * plan.scale))
        self.reference_start_bytes = 0
        self.checksums: list[int] = []
        self.tape = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "tape")
        tape.record(self.tape, importlib.import_module(workload.module).frames(self.count))
        self.program: list[str | Path] = [sys.executable, "-m", "bench.workloads.worker"]
        self.program.append(workload.name)
        if workload.native:
            self.program = [native.build_worker() / "worker_any_malloc"]

    def launch(self, setup: Setup) -> WorkerProcess:
        """A worker that has loaded its code, and paid the costs that come only once."""
        allocator = self.plan.allocators[setup.allocator]
        worker = WorkerProcess(
            f"{self.workload.name} under {setup.name}",
            [*self.program, self.tape, setup.boundary],
            allocator.environment(setup.settings),
        )
        self.cleanup.callback(worker.close)
        worker.ask("start")
        if allocator.library and not memory.has_loaded(worker.pid, allocator.library):
            raise BenchError(f"{worker.name} has not loaded {allocator.library}")
        for _ in range(min(WARM_UP_MESSAGES, self.count)):
            worker.ask("next")
        return worker

    def count_live(self, worker: WorkerProcess) -> list[float]:
        """An untimed pass that reads the ledger, and learns the results that rounds must match."""
        worker.ask("start")
        self.reference_start_bytes = memory.resident_bytes(worker.pid)
        origin, series = worker.ask("ledger")[0], []
        for _ in range(self.count):
            self.checksums.append(worker.ask("next")[0])
            series.append(round((worker.ask("ledger")[0] - origin) / MIB, 3))
        return series

    def run_round(self, worker: WorkerProcess, sleepers: ThreadPoolExecutor) -> Future[Round]:
        """Returns after the last message. The round is complete once the worker has idled."""
        worker.ask("start")
        memory.restart_peak(worker.pid)
        start, cpu_before = memory.resident_bytes(worker.pid), memory.cpu_seconds(worker.pid)
        sizes, seconds = [], []
        for expected in self.checksums:
            checksum, nanoseconds = worker.ask("next")
            if checksum != expected:
                raise BenchError(f"{worker.name} computed a different result")
            if self.plan.pause_seconds:
                time.sleep(self.plan.pause_seconds)
            seconds.append(nanoseconds / 1e9)
            sizes.append(memory.resident_bytes(worker.pid))
        cpu = memory.cpu_seconds(worker.pid) - cpu_before
        peak = max(memory.peak_bytes(worker.pid), *sizes)

        def after_idling() -> Round:
            time.sleep(self.plan.idle_seconds)
            return Round(start, sizes, peak, memory.resident_bytes(worker.pid), seconds, cpu)

        return sleepers.submit(after_idling)


def compare(workload: Workload, plan: Plan, advance: Callable[[], object]) -> Comparison:
    """Workers stay up from round to round, since starting one takes far longer than a round."""
    with contextlib.ExitStack() as cleanup:
        trial = Trial(workload, plan, cleanup)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as starters:
            # The first starts alone, so that a model is downloaded once.
            counter = trial.launch(SETUPS["epochalloc"])
            live = starters.submit(trial.count_live, counter)
            workers = {}
            for setup, worker in zip(
                plan.setups, starters.map(trial.launch, plan.setups), strict=True
            ):
                workers[setup.name] = worker
                advance()
        live_series = live.result()
        counter.close()
        advance()

        pending: dict[str, list[Future[Round]]] = {name: [] for name in workers}
        with ThreadPoolExecutor(len(workers)) as sleepers:
            for _ in range(plan.rounds):
                for name in random.sample(list(workers), len(workers)):
                    for earlier in pending[name]:
                        earlier.result()
                    pending[name].append(trial.run_round(workers[name], sleepers))
                    advance()

    rounds = {name: [future.result() for future in futures] for name, futures in pending.items()}
    # Either worker may still hold memory from its warm-up that its purge could not release.
    origin = min(rounds[BASELINE.name][0].start_bytes, trial.reference_start_bytes)
    return Comparison(live_series, {name: summarise(r, origin) for name, r in rounds.items()})
