"""Measures what a deployment pays for: the summed memory of several workers over time, while
messages arrive at random and leave gaps."""

import argparse
import contextlib
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from bench import BenchError, allocators, console, memory, native
from bench.compare import plots
from bench.compare.measure import Plan, Trial
from bench.compare.setups import BASELINE, SETUPS
from bench.compare.worker_process import WorkerProcess
from bench.console import MIB
from bench.workloads import WORKLOADS

SAMPLE_SECONDS = 0.005
DEFAULT_SETUPS = "glibc-lean,jemalloc,tcmalloc,epochalloc,epochalloc-unmarked"


@dataclass(frozen=True)
class Run:
    seconds: list[float]  # at which each sample was taken
    series_mib: list[float]
    busy_seconds: float

    def cells(self, baseline: "Run") -> list[str]:
        high = sorted(self.series_mib)[len(self.series_mib) * 99 // 100]
        ratio = self.busy_seconds / baseline.busy_seconds
        return [f"{statistics.mean(self.series_mib):.0f}", f"{high:.0f}", f"{ratio:.2f}x"]


def serve(worker: WorkerProcess, checksums: list[int], gap_seconds: float, seed: int) -> float:
    """Sends each message at its time of arrival, and returns the seconds that they took."""
    rng, arrival, busy_ns = random.Random(seed), time.monotonic(), 0
    for expected in checksums:
        arrival += rng.expovariate(1 / gap_seconds)
        time.sleep(max(0, arrival - time.monotonic()))
        checksum, took_ns = worker.ask("next")
        if checksum != expected:
            raise BenchError(f"{worker.name} computed a different result")
        busy_ns += took_ns
    return busy_ns / 1e9


def run(workers: list[WorkerProcess], checksums: list[int], gap_seconds: float, origin: int) -> Run:
    seconds: list[float] = []
    series: list[float] = []
    began = time.monotonic()
    with ThreadPoolExecutor(len(workers)) as senders:
        jobs = [
            senders.submit(serve, worker, checksums, gap_seconds, seed)
            for seed, worker in enumerate(workers)
        ]
        while not series or not all(job.done() for job in jobs):
            seconds.append(round(time.monotonic() - began, 3))
            total = sum(memory.resident_bytes(worker.pid) - origin for worker in workers)
            series.append(round(total / MIB, 1))
            time.sleep(SAMPLE_SECONDS)
    return Run(seconds, series, sum(job.result() for job in jobs))


def measure(name: str, plan: Plan, worker_count: int, busy_share: float) -> dict[str, Run]:
    """Every setup gets the same messages at the same times, one setup after another."""
    with contextlib.ExitStack() as cleanup:
        trial = Trial(WORKLOADS[name], plan, cleanup)
        # A worker that has handled no message has nothing left over from one.
        reference = WorkerProcess(
            f"{name} for reference",
            [*trial.program, trial.tape, BASELINE.boundary],
            plan.allocators[BASELINE.allocator].environment(),
        )
        cleanup.callback(reference.close)
        reference.ask("start")
        origin = memory.resident_bytes(reference.pid)
        checksums, took_ns = zip(*(reference.ask("next") for _ in range(trial.count)), strict=True)
        gap_seconds = statistics.mean(took_ns) / 1e9 / busy_share
        runs = {}
        for setup in plan.setups:
            with ThreadPoolExecutor() as starters:
                workers = list(starters.map(trial.launch, [setup] * worker_count))
            for worker in workers:
                worker.ask("start")
            runs[setup.name] = run(workers, list(checksums), gap_seconds, origin)
            for worker in workers:
                worker.close()
    return runs


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.service", description=__doc__)
    for option, known, default in (
        ("--workloads", WORKLOADS, "documents,threads"),
        ("--setups", SETUPS, DEFAULT_SETUPS),
    ):
        text = f"comma-separated, from {', '.join(known)}"
        parser.add_argument(option, type=console.names_from(known), default=default, help=text)
    parser.add_argument("--workers", type=console.count, default=4)
    parser.add_argument(
        "--busy", type=console.positive, default=0.15, help="each worker's share of time at work"
    )
    parser.add_argument("--scale", type=console.positive, default=2, help="times as many messages")
    parser.add_argument(
        "--output", type=Path, default=native.BUILD / "service", help="folder for JSON and the plot"
    )
    console.add_library_option(parser)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    setups = [s for s in SETUPS.values() if s.name in args.setups or s is BASELINE]
    working, missing = allocators.find_working((s.allocator for s in setups), dict(args.library))
    setups = [setup for setup in setups if setup.allocator in working]
    plan = Plan(setups, working, 1, 1, args.scale, pause_seconds=0, idle_seconds=0, forked=False)
    with console.progress() as bar:
        results = {
            name: measure(name, plan, args.workers, args.busy)
            for name in bar.track(args.workloads, description="workloads")
        }
    for name, runs in results.items():
        rows = [[setup, *each.cells(runs[BASELINE.name])] for setup, each in runs.items()]
        header = [name, "Mean, MiB", "99th percentile", "Time in messages"]
        print(console.markdown_table(header, rows), end="\n\n")
    print(console.missing_note(missing), end="")
    figures = {name: {s: asdict(r) for s, r in runs.items()} for name, runs in results.items()}
    console.write_results(args.output / "results.json", {"missing": missing, "workloads": figures})
    lines = {
        name: {setup: (each.seconds, each.series_mib) for setup, each in runs.items()}
        for name, runs in results.items()
    }
    plots.save_service(args.output / "service-over-time.png", lines)


if __name__ == "__main__":
    console.run(main)
