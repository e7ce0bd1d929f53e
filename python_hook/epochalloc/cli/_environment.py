"""The environment that `run` gives its command, and that `doctor` checks."""

import os

from epochalloc import _native
from epochalloc.cli._library import preload_path

# What `run` sets for libraries that keep memory of their own, unless the user has. Each costs under
# 10% of the time: see docs/benchmarks.md. With no delay at all, a polars query took a fifth longer.
FOR_LIBRARIES = {
    "ucx": ("UCX_RCACHE_MAX_UNRELEASED", "1024"),
    "pyarrow": ("ARROW_DEFAULT_MEMORY_POOL", "system"),
    "polars": ("_RJEM_MALLOC_CONF", "dirty_decay_ms:100,muzzy_decay_ms:0"),
    "DuckDB": ("DUCKDB_JE_MALLOC_CONF", "dirty_decay_ms:0"),
}


def preloaded_environment() -> dict[str, str]:
    environment = callers_environment()
    # A rollback leaves none of our code in the process.
    if not _native.enabled():
        return environment
    ours = preload_path()
    existing = environment.get("LD_PRELOAD", "").replace(":", " ").split(" ")
    # Between two allocators, the first wins.
    environment["LD_PRELOAD"] = ":".join(
        [ours, *(lib for lib in existing if lib not in ("", ours))]
    )
    for variable, value in FOR_LIBRARIES.values():
        environment[variable] = environment.get(variable) or value
    return environment


def callers_environment() -> dict[str, str]:
    """os.environ, less the LC_CTYPE that Python exports when it starts in the C locale."""
    environment = dict(os.environ)
    try:
        with open("/proc/self/environ", "rb") as file:
            initial = os.fsdecode(file.read()).split("\0")
    except OSError:
        return environment
    environment.pop("LC_CTYPE", None)
    for entry in initial:
        name, _, value = entry.partition("=")
        if name == "LC_CTYPE":
            environment.setdefault(name, value)
    return environment
