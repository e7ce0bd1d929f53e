"""Runs a preloaded Python worker through bursts, threads, forks and spikes, until both the time and
the count of messages are reached. Fails if memory, mappings, page tables or p99 creep upward."""

import argparse
import contextlib
import json
import select
import subprocess
import sys
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from bench import BenchError, allocators, console
from bench.allocators import Allocator
from bench.console import MIB
from bench.soak.trend import QUARTERS, Trend

Round = dict[str, float]

# A round takes seconds, so a worker that is silent for this long has hung.
SETTLED_SECONDS = 60
HANG_SECONDS = 600


@dataclass(frozen=True)
class Figure:
    key: str
    title: str
    unit: float
    tolerance: float = 0.02


FIGURES = (
    Figure("live_bytes", "Live bytes, MiB", MIB),
    Figure("overhead_bytes", "RSS less live bytes, MiB", MIB),
    Figure("mappings", "Mappings", 1),
    Figure("page_table_bytes", "Page tables, KiB", 1024),
    Figure("p99_ns", "p99 of a message's CPU time, ms", 1e6, tolerance=0.1),
)


def rounds_of(
    allocator: Allocator, round_messages: int, spike_bytes: int
) -> Generator[Round, None, None]:
    command = [sys.executable, "-m", "bench.soak.worker", str(round_messages), str(spike_bytes)]
    with subprocess.Popen(
        command,
        env=allocator.environment(),
        cwd=allocators.ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as worker:
        assert worker.stdin is not None
        assert worker.stdout is not None
        try:
            while True:
                worker.stdin.write(b"\n")
                if not select.select([worker.stdout], [], [], HANG_SECONDS)[0]:
                    raise BenchError(f"the worker did not finish a round in {HANG_SECONDS} s")
                if not (line := worker.stdout.readline()):
                    raise BenchError(f"the worker ended with status {worker.wait()}")
                yield json.loads(line)
        finally:
            worker.kill()


def soak(source: Iterator[Round], seconds: float, messages: int) -> list[Round]:
    rounds: list[Round] = []
    began = time.monotonic()
    with console.progress() as bar:
        task = bar.add_task("percent", total=100)
        for readings in source:
            rounds.append(readings | {"seconds": time.monotonic() - began})
            served = sum(each["messages"] for each in rounds)
            done = min(rounds[-1]["seconds"] / seconds, served / messages, len(rounds) / QUARTERS)
            bar.update(task, completed=min(int(100 * done), 100))
            if done >= 1:
                break
    return rounds


def report(rounds: list[Round]) -> None:
    """Prints the figures, and raises BenchError if any of them rises."""
    trends = {
        figure.title: Trend.of(
            [each[figure.key] / figure.unit for each in rounds], figure.tolerance
        )
        for figure in FIGURES
    }
    header = ["Median of quarter", *map(str, range(1, QUARTERS + 1)), "Rises"]
    rows = [
        [title, *(f"{median:.4g}" for median in trend.medians), "yes" if trend.rises else "no"]
        for title, trend in trends.items()
    ]
    print(f"\n{console.markdown_table(header, rows)}\n")
    counts = [
        f"{sum(each[key] for each in rounds):,} {key}" for key in ("messages", "threads", "forks")
    ]
    print(f"{', '.join(counts)} in {rounds[-1]['seconds'] / 60:.1f} minutes.")
    pause_ms = max(each["longest_pause_ns"] for each in rounds) / 1e6
    print(f"The longest release in one call, forks included, took {pause_ms:.1f} ms.")
    if rounds[-1]["seconds"] < SETTLED_SECONDS:
        print("The worker has not settled in so short a run, so there is no verdict.")
    elif rising := [title for title, trend in trends.items() if trend.rises]:
        raise BenchError(f"rising from the second quarter to the last: {'; '.join(rising)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("--minutes", type=console.positive, default=30)
    parser.add_argument("--messages", type=console.count, default=1_000_000)
    parser.add_argument("--round-messages", type=console.count, default=10_000)
    parser.add_argument("--spike-mib", type=console.count, default=3072, help="the largest message")
    parser.add_argument("--output", type=Path, default=Path("build/soak.json"))
    args = parser.parse_args()

    allocator = allocators.find("epochalloc")
    if fault := allocator.fault():
        raise BenchError(f"epochalloc cannot be soaked: {fault}")
    # A path that cannot be written is better found before the run than after it.
    console.write_results(args.output, {"rounds": []})
    source = rounds_of(allocator, args.round_messages, args.spike_mib * MIB)
    with contextlib.closing(source):
        rounds = soak(source, 60 * args.minutes, args.messages)
    console.write_results(args.output, {"rounds": rounds})
    report(rounds)


if __name__ == "__main__":
    console.run(main)
