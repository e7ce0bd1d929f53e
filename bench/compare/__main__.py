"""Compares epochalloc with glibc, jemalloc, mimalloc and tcmalloc on worker workloads."""

import argparse
import ctypes
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path

from bench import BenchError, allocators, console, native
from bench.compare import plots, tables
from bench.compare.figures import Comparison
from bench.compare.measure import Plan, compare
from bench.compare.setups import BASELINE, SETUPS
from bench.workloads import WORKLOADS

RECORDED_OPTIONS = ("rounds", "passes", "scale", "mode", "idle")
PAUSE_SECONDS = 0.01
PR_SET_THP_DISABLE = 41


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.compare", description=__doc__)
    for option, known in (("--workloads", WORKLOADS), ("--setups", SETUPS)):
        parser.add_argument(
            option,
            type=console.names_from(known),
            help=f"comma-separated, from {', '.join(known)}",
        )
    parser.add_argument("--rounds", type=console.count, default=2, help="races, for time")
    parser.add_argument("--passes", type=console.count, default=1, help="runs alone, for memory")
    parser.add_argument("--scale", type=console.positive, default=1, help="times as many messages")
    parser.add_argument(
        "--mode",
        action="append",
        default=[],
        choices=["fork", "no-thp", "pause"],
        help="fork: serve from a forked child, and count its private memory; no-thp: without huge "
        "pages; pause: wait 10 ms after each message. May be repeated",
    )
    parser.add_argument(
        "--idle", type=console.positive, default=2, help="seconds before idle memory is read"
    )
    parser.add_argument(
        "--output", type=Path, default=native.BUILD / "compare", help="folder for JSON and plots"
    )
    console.add_library_option(parser)
    return parser.parse_args()


def disable_huge_pages() -> None:
    """For this process and all that it starts."""
    if ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0))) != 0:
        raise BenchError("this kernel does not let a process turn huge pages off")


def main() -> None:
    args = parse_arguments()
    args.output.mkdir(parents=True, exist_ok=True)
    if "no-thp" in args.mode:
        disable_huge_pages()
    libraries = dict(args.library)
    defaults = allocators.default_names(libraries)
    names = args.setups or [name for name, setup in SETUPS.items() if setup.allocator in defaults]
    setups = [setup for setup in SETUPS.values() if setup.name in names or setup is BASELINE]
    needed = [*(setup.allocator for setup in setups), "epochalloc"]
    working, missing = allocators.find_working(needed, libraries)
    for name in (BASELINE.allocator, "epochalloc"):
        if name in missing:
            raise BenchError(f"the comparison needs {name}: {missing[name]}")
    plan = Plan(
        setups=[setup for setup in setups if setup.allocator in working],
        allocators=working,
        passes=args.passes,
        rounds=args.rounds,
        scale=args.scale,
        pause_seconds=PAUSE_SECONDS if "pause" in args.mode else 0,
        idle_seconds=args.idle,
        forked="fork" in args.mode,
    )

    # A workload that fails, say for want of its model, must not cost the others' results.
    results: dict[str, Comparison] = {}
    failed: dict[str, str] = {}
    with console.progress() as bar:
        for name in args.workloads or WORKLOADS:
            task = bar.add_task(name, total=plan.steps_per_workload)
            try:
                results[name] = compare(WORKLOADS[name], plan, partial(bar.advance, task))
            except (BenchError, ImportError, OSError) as error:
                failed[name] = str(error)

    console.write_results(
        args.output / "results.json",
        {
            "options": {name: getattr(args, name) for name in RECORDED_OPTIONS},
            "missing": missing,
            "failed": failed,
            "workloads": {name: asdict(result) for name, result in results.items()},
        },
    )
    if results:
        print(tables.report(results), console.missing_note(missing), sep="\n", end="")
        written = [args.output / "results.json", *plots.save_all(args.output, results)]
        print("\nWrote", *written, sep="\n  ", file=sys.stderr)
    if failed:
        raise BenchError(
            "\n".join(f"{name} was not measured: {why}" for name, why in failed.items())
        )


if __name__ == "__main__":
    console.run(main)
