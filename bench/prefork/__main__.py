"""Measures what forked DataLoader and gunicorn workers copy. share() needs CPython 3.12."""

import argparse
import sys
from collections.abc import Mapping

from bench import allocators, console
from bench.console import MIB
from bench.prefork import sessions

COLUMNS = (
    "MiB",
    "DataLoader: the list",
    "Most that a worker copies",
    "gunicorn: PSS at start",
    "After collections",
    "After reading",
)


def measure(env: Mapping[str, str]) -> list[int]:
    with sessions.loader(sys.executable, env) as found:
        figures = [found["table_bytes"], max(found["copied"].values())]
    with sessions.service(sys.executable, env) as service:
        for path in ("/", "/collect", "/read"):
            service.visit(path)
            figures.append(service.proportional_bytes())
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.prefork", description=__doc__)
    parser.add_argument("--records", type=console.count, default=1_000_000)
    console.add_library_option(parser)
    options = parser.parse_args()
    names = ("glibc", "jemalloc", "epochalloc")
    working, missing = allocators.find_working(names, dict(options.library))
    size = {"BENCH_RECORDS": str(options.records)}
    setups = {name: allocator.environment(size) for name, allocator in working.items()}
    if "epochalloc" in setups:
        setups["epochalloc, share()"] = setups["epochalloc"] | {"BENCH_SHARE": "1"}
    rows = [[name, *(f"{x / MIB:.1f}" for x in measure(env))] for name, env in setups.items()]
    print(console.markdown_table(COLUMNS, rows) + console.missing_note(missing))


if __name__ == "__main__":
    console.run(main)
