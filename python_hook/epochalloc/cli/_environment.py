"""The environment that `run` gives its command, and that `doctor` checks."""

import os

from epochalloc import _native
from epochalloc.cli._library import preload_path

# Without a bound, UCX keeps a record of every munmap and madvise, in memory of its own.
UCX_BOUND_NAME = "UCX_RCACHE_MAX_UNRELEASED"
UCX_BOUND = "1024"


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
    environment[UCX_BOUND_NAME] = environment.get(UCX_BOUND_NAME) or UCX_BOUND
    for _, _, variable, value in _native.libraries():
        if variable and value:
            environment.setdefault(variable, value)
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
