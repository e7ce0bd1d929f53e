"""Runs the cells of the version matrix, and prints a table of them."""

import argparse
import fnmatch
import os
import sys
import traceback

from bench.console import markdown_table
from tests.matrix.cells import CELLS
from tests.matrix.tools import BUILD


def chosen_cells():
    parser = argparse.ArgumentParser(
        prog="python -m tests.matrix", description=__doc__, epilog=f"cells: {', '.join(CELLS)}"
    )
    parser.add_argument("patterns", nargs="*", metavar="CELL", help="a name or a shell pattern")
    names = []
    for pattern in parser.parse_args().patterns or ["*"]:
        if not (matches := fnmatch.filter(CELLS, pattern)):
            parser.error(f"{pattern!r} matches none of {', '.join(CELLS)}")
        names += matches
    return list(dict.fromkeys(names))


def children_cpu_seconds():
    return os.times().children_user + os.times().children_system


def run_cell(name):
    """Whether it passed, and its row. A cell that cannot be set up has failed."""
    print(f"{name} ...", file=sys.stderr, flush=True)
    log = BUILD / f"{name}.log"
    log.unlink(missing_ok=True)
    start_seconds = children_cpu_seconds()
    try:
        passed, (versions, result) = True, CELLS[name](BUILD / name)
    except Exception:
        log.write_text(traceback.format_exc())
        passed, versions, result = False, "", f"FAILED: see {os.path.relpath(log)}"
    print(f"{name}: {result}", file=sys.stderr, flush=True)
    return passed, [name, versions, result, f"{children_cpu_seconds() - start_seconds:.0f}"]


def main():
    names = chosen_cells()
    BUILD.mkdir(parents=True, exist_ok=True)
    passed, rows = zip(*map(run_cell, names), strict=True)
    print(markdown_table(["Cell", "Versions", "Result", "CPU seconds"], rows))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
