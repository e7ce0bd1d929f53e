"""What the commands share: options, a progress bar, Markdown tables and the exit on failure."""

import argparse
import json
import math
import os
import platform
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from bench import BenchError
from bench.allocators import NAMES

MIB = 1 << 20


def run(main: Callable[[], None]) -> None:
    """Runs a command, turning expected failures into a message and an exit status."""
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def names_from(known: Collection[str]) -> Callable[[str], list[str]]:
    """An argparse type: a comma-separated choice among `known`, returned in their order."""

    def parse(text: str) -> list[str]:
        chosen = [name.strip() for name in text.split(",")]
        for name in chosen:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return [name for name in known if name in chosen]

    return parse


def count(text: str) -> int:
    """An argparse type: a whole number from 1."""
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def positive(text: str) -> float:
    """An argparse type: a finite number above 0."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def _library(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if name not in NAMES[1:] or not path:
        raise argparse.ArgumentTypeError(f"expected NAME=PATH, for one of {', '.join(NAMES[1:])}")
    return name, str(Path(path).resolve())


def add_library_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--library",
        type=_library,
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="preload this build of an allocator",
    )


def progress() -> Progress:
    """A bar on standard error, so that standard output holds the results alone."""
    return Progress(
        *Progress.get_default_columns()[:2],
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        refresh_per_second=2,
        redirect_stdout=False,
    )


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table that also reads well as plain text: names on the left, figures on the right."""
    widths = [max(4, *map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        first, *rest = zip(cells, widths, strict=True)
        padded = [first[0].ljust(first[1]), *(cell.rjust(width) for cell, width in rest)]
        return f"| {' | '.join(padded)} |"

    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(map(line, [header, rule, *rows]))


def missing_note(missing: Mapping[str, str]) -> str:
    return "".join(f"\n{name} was not measured: {why}.\n" for name, why in missing.items())


def write_results(path: Path, results: Mapping[str, object]) -> None:
    """Writes `results` as JSON, with the format's version and the machine they come from."""
    huge_pages = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    models = [x for x in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in x]
    machine = {
        "processor": models[0].partition(":")[2].strip() if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "kernel": platform.release(),
        "glibc": platform.libc_ver()[1],
        "python": platform.python_version(),
        "huge_pages": huge_pages.read_text().strip() if huge_pages.exists() else "absent",
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"version": 1, "machine": machine, **results}))
