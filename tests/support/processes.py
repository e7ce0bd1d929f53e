"""Starts the real processes that tests observe. pytest's own process stays on its own allocator."""

import enum
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COMMAND = (sys.executable, "-m", "epochalloc")
LAUNCHER = (*COMMAND, "run", "--")

# What would change the allocator under test if the developer's shell had it set.
_NOT_INHERITED = (
    "EPOCHALLOC_",
    "UCX_",
    "ARROW_",
    "DUCKDB_",
    "_RJEM_",
    "LD_PRELOAD",
    "PYTHONMALLOC",
    "PYTHONDEVMODE",
    "PYTHONTRACEMALLOC",
)


class Mode(enum.Enum):
    PLAIN = "plain"  # no hooks, unless the code installs them
    PRELOADED = "preloaded"  # under `epochalloc run`
    LATE = "late"  # epochalloc.install() comes before the code


def environment(changes=None):
    """A child's environment, in which `tests.support` imports. None removes a variable."""
    env = {name: text for name, text in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    env |= {"PYTHONPATH": ROOT, **(changes or {})}
    return {name: str(value) for name, value in env.items() if value is not None}


def run(*command, env=None, check=True, timeout=180, **options):
    """Runs a command to its end and captures its text. With `check`, it has to exit with 0."""
    result = subprocess.run(
        [str(word) for word in command],
        env=environment(env),
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    if check and result.returncode != 0:
        raise AssertionError(f"exit status {result.returncode}\n{result.stdout}\n{result.stderr}")
    return result


def python_command(code, mode=Mode.PLAIN, flags=()):
    """The command that runs `code`, which may be indented, in a new interpreter."""
    code = textwrap.dedent(code)
    if mode is Mode.LATE:
        code = f"import epochalloc; epochalloc.install()\n{code}"
    launcher = LAUNCHER if mode is Mode.PRELOADED else ()
    return [*launcher, sys.executable, *flags, "-c", code]


def run_python(code, mode=Mode.PLAIN, flags=(), **options):
    return run(*python_command(code, mode, flags), **options)


def run_bench(name, *options, check=True):
    return run(sys.executable, "-m", f"bench.{name}", *options, cwd=ROOT, check=check, timeout=1200)


def observe(code, mode=Mode.PLAIN, flags=(), **options):
    """Runs `code` with epochalloc and all of `child` imported, and returns what it `report`s."""
    code = f"import epochalloc; from tests.support.child import *\n{textwrap.dedent(code)}"
    return json.loads(run_python(code, mode, flags, **options).stdout.splitlines()[-1])


def preload_library():
    return run(*COMMAND, "path").stdout.strip()


def system_library(name):
    """The path of a library such as libjemalloc.so.2, which `make test` installs."""
    path = run("cc", f"-print-file-name={name}").stdout.strip()
    assert os.path.isabs(path), f"{name} is not installed: see system-packages.txt"
    return os.path.normpath(path)
