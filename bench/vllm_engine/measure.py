"""One server's run under one allocator."""

import statistics
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from bench import BenchError
from bench.allocators import Allocator
from bench.console import MIB
from bench.memory import anonymous_bytes, has_loaded
from bench.vllm_engine.server import Reply, Server, descendant, serve

SAMPLE_SECONDS = 0.1

Reading = dict[str, float]  # each process's anonymous resident MiB, and their "total"


@dataclass
class Run:
    first_answer: str = ""
    series: list[tuple[float, Reading]] = field(default_factory=list)  # by seconds from the start
    rests: list[Reading] = field(default_factory=list)  # before the first burst, and after each
    replies: list[Reply] = field(default_factory=list)
    busy_seconds: float = 0

    def memory(self, process: str) -> list[float]:
        """At the start, the mean, the highest, the mean after a burst, and at the end."""
        series = [reading[process] for _, reading in self.series]
        start, *rests = (reading[process] for reading in self.rests)
        return [start, statistics.mean(series), max(series), statistics.mean(rests), rests[-1]]


@dataclass(frozen=True)
class Traffic:
    bursts: Sequence[Sequence[object]]
    answer_tokens: int
    pause_seconds: float


def measure(command: Sequence[str], allocator: Allocator, traffic: Traffic, log: Path) -> Run:
    environment = allocator.environment()
    if allocator.name == "epochalloc":
        command = [sys.executable, "-m", "epochalloc", "run", "--", *command]
    with serve(command, environment, log) as server:
        pids = {"API server": server.pid}
        pids |= {
            "engine": descendant(server.pid, "::EngineCore"),
            "worker": descendant(server.pid, "::Worker"),
        }
        for name, pid in pids.items():
            if allocator.library and not has_loaded(pid, allocator.library):
                raise BenchError(f"vLLM's {name} has not loaded {allocator.library}")
        return _drive(server, pids, traffic)


def _drive(server: Server, pids: dict[str, int], traffic: Traffic) -> Run:
    def read() -> Reading:
        reading = {name: anonymous_bytes(pid) / MIB for name, pid in pids.items()}
        return reading | {"total": sum(reading.values())}

    def sample() -> None:
        began = time.perf_counter()
        while not done.wait(SAMPLE_SECONDS):
            run.series.append((time.perf_counter() - began, read()))

    run, done = Run(server.chat("Name three rivers.", 16).text), threading.Event()
    time.sleep(traffic.pause_seconds)
    run.rests.append(read())
    with ThreadPoolExecutor(1 + max(map(len, traffic.bursts))) as pool:
        sampler = pool.submit(sample)
        try:
            for burst in traffic.bursts:
                began = time.perf_counter()
                run.replies += pool.map(lambda x: server.chat(x, traffic.answer_tokens), burst)
                run.busy_seconds += time.perf_counter() - began
                time.sleep(traffic.pause_seconds)
                run.rests.append(read())
        finally:
            done.set()
        sampler.result()
    return run
