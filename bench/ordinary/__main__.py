"""Draws programs from seeds, runs each under glibc and under epochalloc, and lists those that are
worse off. It exits with 1 if there are any."""

import argparse
import contextlib
import functools
import random
import re
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from bench import allocators, console, memory, native
from bench.allocators import Allocator
from bench.compare.worker_process import WorkerProcess
from bench.console import MIB
from bench.ordinary.habits import HABITS

NATIVE_HABITS = ("nodes", "packets", "tables", "logs", "aligned", "tasks")
REST_SECONDS = 0.3
# A figure is worse if it is over glibc's times the first number, plus the second.
BOUNDS = {"peak": (1.15, 12), "rest": (1.15, 12), "cpu": (1.4, 0.1)}
TRIES = 3

# Peak and rest in MiB above the start, and CPU time in seconds.
Figures = dict[str, float]


@functools.cache
def native_program() -> Path:
    folder = native.build(Path(__file__).parent, native.BUILD / "ordinary")
    return folder / "ordinary_native"


@dataclass(frozen=True)
class Program:
    seed: int
    is_native: bool
    habits: list[str]
    threads: int
    mib: int
    marked: bool

    @staticmethod
    def draw(seed: int) -> "Program":
        rng = random.Random(seed)
        is_native = rng.random() < 0.4
        habits = rng.sample(NATIVE_HABITS if is_native else list(HABITS), rng.randint(1, 2))
        threads, mib = rng.choice([1, 1, 3, 40]), rng.choice([16, 40, 100])
        return Program(seed, is_native, habits, threads, mib, not is_native and rng.random() < 0.5)

    def __str__(self) -> str:
        kind = "C++" if self.is_native else "Python with epochs" if self.marked else "Python"
        return f"{self.seed}: {kind}, {' and '.join(self.habits)}, {self.threads} threads"

    def measure(self, allocator: Allocator) -> Figures:
        python = [sys.executable, "-m", "bench.ordinary.program"]
        boundary = "epoch" if self.marked and allocator.name == "epochalloc" else "none"
        command = [native_program()] if self.is_native else python
        words = [*command, self.seed, self.threads, self.mib, boundary, *self.habits]
        env = allocator.environment()
        name = f"program {self.seed} under {allocator.name}"
        with contextlib.closing(WorkerProcess(name, [*map(str, words)], env)) as process:
            process.ask("start")
            memory.restart_peak(process.pid)
            start = memory.resident_bytes(process.pid)
            (cpu_ns,) = process.ask("run")
            time.sleep(REST_SECONDS)
            peak, rest = memory.peak_bytes(process.pid), memory.resident_bytes(process.pid)
        return {"peak": (peak - start) / MIB, "rest": (rest - start) / MIB, "cpu": cpu_ns / 1e9}


def worse(glibc: Figures, ours: Figures, judged: list[str]) -> list[str]:
    return [f for f in judged if ours[f] > BOUNDS[f][0] * glibc[f] + BOUNDS[f][1]]


def compare(program: Program, allocator: Allocator, judged: list[str]) -> tuple[Figures, Figures]:
    """A figure that is worse is measured again, since noise only ever adds to it."""
    glibc, ours = program.measure(Allocator("glibc")), program.measure(allocator)
    for _ in range(TRIES - 1):
        if worse(glibc, ours, judged):
            again = program.measure(allocator)
            ours = {figure: min(ours[figure], again[figure]) for figure in ours}
    return glibc, ours


def seeds(text: str) -> list[int]:
    """An argparse type: numbers and ranges, as in 3,10-19."""
    found: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= 100_000:
            raise argparse.ArgumentTypeError(
                f"{part!r} is not a number, or a range of up to 100,000 such as 10-19"
            )
        found += span
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ordinary", description=__doc__)
    parser.add_argument("seeds", type=seeds, nargs="?", default="0-99", help="such as 3,10-19")
    parser.add_argument("--memory-only", action="store_true", help="do not judge CPU time")
    parser.add_argument("--all", action="store_true", help="list the other programs too")
    parser.add_argument("--allocator", choices=allocators.NAMES[1:], default="epochalloc")
    console.add_library_option(parser)
    args = parser.parse_args()
    working, _ = allocators.find_working([args.allocator], dict(args.library))
    judged = ["peak", "rest"] if args.memory_only else list(BOUNDS)

    rows, pairs, worse_count = [], [], 0
    with console.progress() as bar:
        for seed in bar.track(args.seeds, description="programs"):
            program = Program.draw(seed)
            glibc, ours = compare(program, working[args.allocator], judged)
            pairs.append((glibc, ours))
            missed = worse(glibc, ours, judged)
            worse_count += bool(missed)
            if missed or args.all:
                cells = (
                    f"{glibc[f]:.{d}f} / {ours[f]:.{d}f}"
                    for f, d in zip(BOUNDS, "002", strict=True)
                )
                rows.append([str(program), *cells, ", ".join(missed)])
    if rows:
        header = [f"glibc / {args.allocator}", "Peak, MiB", "Rest, MiB", "CPU, s", "Worse"]
        print(console.markdown_table(header, rows), end="\n\n")
    print(f"{worse_count} of {len(pairs)} programs are worse off than under glibc.")
    for figure in judged:
        # A small margin keeps figures near zero from deciding the mean.
        margin = BOUNDS[figure][1] / 4
        ratios = ((max(o[figure], 0) + margin) / (max(g[figure], 0) + margin) for g, o in pairs)
        print(f"Geometric mean of {figure}: {statistics.geometric_mean(ratios):.2f} times glibc's.")
    sys.exit(worse_count != 0)


if __name__ == "__main__":
    console.run(main)
