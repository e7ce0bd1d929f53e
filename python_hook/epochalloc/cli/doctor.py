"""epochalloc doctor"""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import tracemalloc

from epochalloc import __version__, _native, stats
from epochalloc._printable import printable
from epochalloc.cli._environment import FOR_LIBRARIES, callers_environment, preloaded_environment
from epochalloc.cli._library import preload_path

PROBE_TIMEOUT_SECONDS = 300

Row = tuple[str, str, str]  # what was checked, its state, and the evidence or the reason


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 if a hook is off or a setting is wrong."


def execute(options: argparse.Namespace) -> int:
    print(f"epochalloc {__version__}, CPython {platform.python_version()}")
    print(printable(preload_path()))
    rows = [
        *_show("Settings", _check_settings()),
        *_show("Host", [_describe_limit()]),
        *_show("Libraries that keep memory of their own", [*map(_describe_library, FOR_LIBRARIES)]),
        *_show("Under `epochalloc run`", _probe("preloaded", preloaded_environment())),
        *_show("After `epochalloc.install()`", _probe("late", callers_environment())),
    ]
    failures = sum(state not in ("ok", "absent") for _, state, _ in rows)
    print(f"\n{failures} of {len(rows)} checks failed." if failures else "\nAll is well.")
    return 1 if failures else 0


def _show(title: str, rows: list[Row]) -> list[Row]:
    print(f"\n{title}")
    for name, state, detail in rows:
        print(f"  {name:<13} {state:<7} {printable(detail)}", flush=True)
    return rows


def _check_settings() -> list[Row]:
    faults = [("environment", "wrong", fault) for fault in _native.settings_faults().splitlines()]
    return faults or [("environment", "ok", "no EPOCHALLOC_ variable is wrong"), *_try_snapshots()]


def _try_snapshots() -> list[Row]:
    if not (directory := _native.snapshot_directory()):
        return []
    try:
        with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        return [("snapshots", "wrong", f"EPOCHALLOC_SNAPSHOT_DIR={directory}: {error.strerror}")]
    return [("snapshots", "ok", f"{directory} can be written")]


def _describe_limit() -> Row:
    if limit := stats().limit_bytes:
        return "memory_limit", "ok", f"{limit / 2**20:.0f} MiB; the cache gives way as use nears it"
    return "memory_limit", "absent", "no cgroup limit or EPOCHALLOC_LIMIT applies"


def _describe_library(name: str) -> Row:
    variable, value = FOR_LIBRARIES[name]
    if not _native.enabled():
        return name, "absent", "EPOCHALLOC_DISABLE is set, so `epochalloc run` sets nothing"
    if os.environ.get(variable):
        return name, "ok", f"`epochalloc run` keeps your {variable}={os.environ[variable]}"
    return name, "ok", f"`epochalloc run` sets {variable}={value}"


def _probe(mode: str, environment: dict[str, str]) -> list[Row]:
    """Probes in a new process, as only that can be preloaded, and only that may safely crash."""
    flags = [
        *(["-X", "dev"] if sys.flags.dev_mode else []),
        *(["-X", "tracemalloc"] if tracemalloc.is_tracing() else []),
        *(["-E"] if sys.flags.ignore_environment else []),
    ]
    try:
        result = subprocess.run(
            [sys.executable, *flags, "-m", "epochalloc.cli._probe", mode],
            env=environment,
            capture_output=True,
            errors="replace",
            timeout=PROBE_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return [("process", "failed", f"no answer in {PROBE_TIMEOUT_SECONDS} s")]
    if (status := result.returncode) != 0:
        ending = f"exit status {status}" if status > 0 else signal.strsignal(-status)
        last_words = result.stderr.strip().rpartition("\n")[2]
        return [("process", "failed", f"{ending}: {last_words}")]
    findings = json.loads(result.stdout.splitlines()[-1])
    return [(name, state, detail) for name, (state, detail) in findings.items()]
