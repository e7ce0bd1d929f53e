"""Measures the time and memory that preloading each allocator adds to a small process."""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

from bench import BenchError, allocators, console, memory
from bench.allocators import Allocator

MEMORY_RUNS = 9
# Each prints its own /proc/self/status, so the memory is that of a process at the end of its work.
PROGRAMS = {
    "cat": ["cat", "/proc/self/status"],
    "python": [sys.executable, "-S", "-c", "print(open('/proc/self/status').read())"],
}


def run_milliseconds(command: Sequence[str], env: Mapping[str, str]) -> float:
    discard = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    path = shutil.which(command[0]) or command[0]
    began = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(path, list(command), env, file_actions=discard), 0)
    took = time.perf_counter() - began
    if status != 0:
        raise BenchError(f"{command[0]} failed with {env.get('LD_PRELOAD', 'nothing')} preloaded")
    return took * 1000


def median_kib(command: Sequence[str], allocator: Allocator, *fields: str) -> float:
    def once() -> int:
        status = subprocess.check_output(command, env=allocator.environment(), text=True)
        return memory.bytes_in_status(status, *fields) // 1024

    return statistics.median(once() for _ in range(MEMORY_RUNS))


def table(program: str, chosen: Mapping[str, Allocator], runs: int) -> str:
    command = PROGRAMS[program]
    environments = {name: allocator.environment() for name, allocator in chosen.items()}
    times: dict[str, list[float]] = {name: [] for name in chosen}
    with console.progress() as bar:
        for _ in bar.track(range(runs), description=program):
            for name in random.sample(list(chosen), len(chosen)):
                times[name].append(run_milliseconds(command, environments[name]))
    figures = {
        name: (
            statistics.median(times[name]),
            median_kib(command, allocator, "RssAnon", "RssShmem", "VmPTE"),
            median_kib(command, allocator, "VmRSS", "VmPTE"),
        )
        for name, allocator in chosen.items()
    }
    base = figures.pop("glibc")
    rows = [["glibc", f"{base[0]:.2f}", f"{base[1]:.0f}", f"{base[2]:.0f}"]]
    for name, row in figures.items():
        time_added, private, whole = (ours - theirs for ours, theirs in zip(row, base, strict=True))
        rows.append([name, f"{time_added:+.2f}", f"{private:+.0f}", f"{whole:+.0f}"])
    header = [f"`{program}` under", "Time (ms)", "Private (KiB)", "With mapped files (KiB)"]
    return console.markdown_table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.startup", description=__doc__)
    parser.add_argument("--runs", type=console.count, default=200)
    console.add_library_option(parser)
    args = parser.parse_args()
    libraries = dict(args.library)
    chosen, missing = allocators.find_working(allocators.default_names(libraries), libraries)
    if "glibc" in missing:
        raise BenchError(f"the measurement needs glibc: {missing['glibc']}")
    tables = [table(program, chosen, args.runs) for program in PROGRAMS]
    print("\n\n".join(tables), console.missing_note(missing), sep="\n", end="")


if __name__ == "__main__":
    console.run(main)
