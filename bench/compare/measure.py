"""Runs one workload under each setup: alone for memory, then against the baseline for time."""

import contextlib
import importlib
import os
import random
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench import BenchError, memory, native
from bench.allocators import Allocator
from bench.compare.figures import Comparison, Race, Sizes, Times, median_times, scale_to, summarise
from bench.compare.replay import Replay
from bench.compare.setups import BASELINE, SETUPS, Setup
from bench.compare.worker_process import WorkerProcess
from bench.console import MIB
from bench.workloads import Workload, tape

WARM_UP_MESSAGES = 4


@dataclass(frozen=True)
class Plan:
    setups: Sequence[Setup]  # the baseline is one of them
    allocators: Mapping[str, Allocator]  # epochalloc is one of them, since it counts live bytes
    passes: int  # alone, for memory
    rounds: int  # of races, for time
    scale: float
    pause_seconds: float
    idle_seconds: float
    forked: bool

    @property
    def steps_per_workload(self) -> int:
        """Each setup's start, passes and races, and the count of live bytes."""
        races = max(1, len(self.setups) - 1) * self.rounds
        return len(self.setups) * (1 + self.passes) + races + 1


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
        """An untimed pass that reads the ledger, and learns the results that others must match."""
        worker.ask("start")
        self.reference_start_bytes = memory.resident_bytes(worker.pid)
        origin, series = worker.ask("ledger")[0], []
        for _ in range(self.count):
            self.checksums.append(worker.ask("next")[0])
            series.append(round((worker.ask("ledger")[0] - origin) / MIB, 3))
        return series


def _measure_sizes(
    replay: Replay, workers: Mapping[str, WorkerProcess], passes: int, advance: Callable[[], object]
) -> dict[str, list[Sizes]]:
    """One worker idles while the next runs."""
    pending: dict[str, list[Future[Sizes]]] = {name: [] for name in workers}
    with ThreadPoolExecutor(len(workers)) as sleepers:
        for _ in range(passes):
            for name, worker in workers.items():
                for earlier in pending[name]:
                    earlier.result()
                pending[name].append(replay.alone(worker, sleepers))
                advance()
    return {name: [future.result() for future in futures] for name, futures in pending.items()}


def _measure_times(
    replay: Replay, workers: Mapping[str, WorkerProcess], rounds: int, advance: Callable[[], object]
) -> dict[str, list[Times]]:
    """Each setup's times in each round, scaled to the baseline's median."""
    baseline = workers[BASELINE.name]
    races: dict[str, list[Race]] = {name: [] for name in workers if name != BASELINE.name}
    own: list[Times] = []
    for _ in range(rounds):
        for name in random.sample(list(races), len(races)):
            races[name].append(replay.race(baseline, workers[name]))
            advance()
        if races:
            own.append(median_times([each[-1].baseline for each in races.values()]))
        else:
            own += replay.in_turns(baseline)
            advance()
    reference = median_times(own)
    scaled = {name: [scale_to(reference, race) for race in each] for name, each in races.items()}
    return {BASELINE.name: own, **scaled}


def compare(workload: Workload, plan: Plan, advance: Callable[[], object]) -> Comparison:
    """Workers stay up from pass to pass, since starting one takes far longer than a pass."""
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

        replay = Replay(trial.checksums, plan.pause_seconds, plan.idle_seconds, plan.forked)
        sizes = _measure_sizes(replay, workers, plan.passes, advance)
        times = _measure_times(replay, workers, plan.rounds, advance)

    # Either worker may still hold memory from its warm-up that its purge could not release.
    origin = min(sizes[BASELINE.name][0].start_bytes, trial.reference_start_bytes)
    if plan.forked:
        origin = 0  # all of a child's private memory is its own cost
    setups = {name: summarise(sizes[name], origin, times[name]) for name in workers}
    return Comparison(live_series, setups, plan.forked)
