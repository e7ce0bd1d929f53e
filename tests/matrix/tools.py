"""What the cells and the wheel's build share."""

import os
import platform
import sys

from tests.support.conda import conda_prefix
from tests.support.processes import ROOT, run

BUILD = ROOT / "build" / "matrix"
JOBS = os.environ.get("JOBS") or len(os.sched_getaffinity(0))
MACHINE = platform.machine()
CONDA_PLATFORM = "linux-64" if MACHINE == "x86_64" else f"linux-{MACHINE}"


def step(*command, **options):
    """Runs a download, a build or a test suite, and returns its output."""
    return run(*command, timeout=3600, **options).stdout


def uv(*arguments):
    return step(sys.executable, "-m", "uv", "--quiet", *arguments, env={"UV_NATIVE_TLS": 1})


def conda_python(*specs):
    return conda_prefix(*specs) / "bin" / "python"


def conda_compilers(prefix):
    """CC and CXX for the GCC in a conda environment."""
    stem = prefix / "bin" / f"{MACHINE}-conda-linux-gnu"
    return {"CC": f"{stem}-gcc", "CXX": f"{stem}-g++"}
