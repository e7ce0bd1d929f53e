"""Builds the Google Benchmark programs, runs them under each allocator and prints one table."""

import argparse
import json
import random
import re
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

from bench import BenchError, allocators, console, native
from bench.allocators import Allocator

PROGRAMS = ("bench_heap", "bench_tensors")
OWN_PREFIX = "own_"  # cases that call epochalloc itself


@dataclass(frozen=True)
class Result:
    nanoseconds: float
    waste_mib: float | None
    live_mib: float | None


# By case, then by allocator. A string is the reason why a case declined to run.
Results = dict[str, dict[str, Result | str]]


def call(program: Path, allocator: Allocator, *options: str) -> str:
    done = subprocess.run(
        [program, *options],
        env=allocator.environment(),
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise BenchError(
            f"{program.name} {' '.join(options)} ended with status {done.returncode} "
            f"under {allocator.name}:\n{done.stderr[-2000:]}"
        )
    return done.stdout


def list_cases(folder: Path, pattern: re.Pattern[str]) -> dict[str, Path]:
    cases: dict[str, Path] = {}
    for program in (folder / name for name in PROGRAMS):
        if program.exists():
            names = call(program, Allocator("glibc"), "--benchmark_list_tests").split()
            cases |= {name: program for name in names if pattern.search(name)}
        else:
            print(f"{program.name} was not built: this Python has no torch.\n")
    if not cases:
        raise BenchError(f"no case matches {pattern.pattern!r}")
    return cases


def measure(program: Path, case: str, allocator: Allocator, seconds: float) -> Result | str:
    """Runs a case in a process of its own, so that no other has shaped the heap."""
    options = [f"--benchmark_filter=^{case}$", f"--benchmark_min_time={seconds}"]
    (row,) = json.loads(call(program, allocator, *options, "--benchmark_format=json"))["benchmarks"]
    if row.get("error_occurred"):
        return str(row["error_message"])
    clock = "real_time" if case.endswith("real_time") else "cpu_time"
    return Result(row[clock], row.get("waste_mib"), row.get("live_mib"))


def measure_all(
    cases: dict[str, Path], chosen: dict[str, Allocator], rounds: int, seconds: float
) -> Results:
    """Keeps each case's fastest round: noise only ever adds time."""
    runs = [
        (case, name)
        for _ in range(rounds)
        for case in cases
        for name in random.sample(list(chosen), len(chosen))
        if name == "epochalloc" or not case.startswith(OWN_PREFIX)
    ]
    results: Results = {case: {} for case in cases}
    with console.progress() as bar:
        for case, name in bar.track(runs, description="cases"):
            new = measure(cases[case], case, chosen[name], seconds)
            old = results[case].get(name)
            if not isinstance(old, Result) or (
                isinstance(new, Result) and new.nanoseconds < old.nanoseconds
            ):
                results[case][name] = new
    return results


def cell(result: Result | str) -> str:
    if isinstance(result, str):
        return result
    digits = 1 if result.nanoseconds < 100 else 0
    waste = "" if result.waste_mib is None else f" (+{result.waste_mib:.1f} MiB)"
    return f"{result.nanoseconds:,.{digits}f}{waste}"


def ratio(ours: Result | str | None, theirs: Result | str | None) -> str:
    if isinstance(ours, Result) and isinstance(theirs, Result):
        return f"{ours.nanoseconds / theirs.nanoseconds:.2f}x"
    return ""


def table(results: Results, names: list[str]) -> str:
    rivals = [name for name in names if name.startswith("mimalloc")]
    rows = [
        [
            re.sub(r"/real_time|/iterations:\d+", "", case),
            *(cell(row.get(name, "")) for name in names),
            *(ratio(row.get("epochalloc"), row.get(rival)) for rival in rivals),
        ]
        for case, row in results.items()
    ]
    header = ["Nanoseconds (waste)", *names, *(f"to {rival}" for rival in rivals)]
    return console.markdown_table(header, rows)


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.micro", description=__doc__)
    parser.add_argument("--filter", type=pattern, default="", help="only cases that match this")
    parser.add_argument(
        "--allocators",
        type=console.names_from(allocators.NAMES),
        help=f"comma-separated, from {', '.join(allocators.NAMES)}",
    )
    parser.add_argument("--rounds", type=console.count, default=9)
    parser.add_argument("--seconds", type=console.positive, default=0.02, help="per case and round")
    parser.add_argument("--json", type=Path, default=native.BUILD / "micro.json")
    console.add_library_option(parser)
    args = parser.parse_args()

    with console.progress() as bar:
        bar.add_task("building", total=None)
        folder = native.build_micro()
    libraries = {"epochalloc": str(folder / "lib/libepochalloc_preload.so"), **dict(args.library)}
    names = args.allocators or allocators.default_names(libraries)
    chosen, missing = allocators.find_working(names, libraries)
    cases = list_cases(folder / "bin", args.filter)
    results = measure_all(cases, chosen, args.rounds, args.seconds)

    print(table(results, list(chosen)), console.missing_note(missing), sep="\n", end="")
    figures = {
        case: {name: r if isinstance(r, str) else asdict(r) for name, r in row.items()}
        for case, row in results.items()
    }
    console.write_results(args.json, {"missing": missing, "cases": figures})


if __name__ == "__main__":
    console.run(main)
