"""Builds the C++ benchmarks and the LibTorch worker. A second call rebuilds only what changed."""

import os
import subprocess
import sys
from pathlib import Path

from bench import BenchError
from bench.allocators import ROOT

BUILD = ROOT / "build" / "bench"


def _cmake(*arguments: str | Path) -> None:
    command = ["cmake", *map(str, arguments)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise BenchError("cmake is not installed") from None
    if done.returncode != 0:
        raise BenchError(f"{' '.join(command)} failed:\n{(done.stdout + done.stderr)[-4000:]}")


def build(source: Path, folder: Path, *options: str) -> Path:
    """Configures and builds the CMake project `source` in `folder`, against this Python's torch."""
    common = ["-DCMAKE_BUILD_TYPE=Release", f"-DPython_EXECUTABLE={sys.executable}"]
    _cmake("-S", source, "-B", folder, *common, *options)
    _cmake("--build", folder, "--parallel", str(len(os.sched_getaffinity(0))))
    return folder


def build_micro() -> Path:
    """Returns the build folder: programs are in bin/, and the libraries in lib/."""
    return build(ROOT, BUILD / "epochalloc", "-DEPOCHALLOC_BUILD_BENCHMARKS=ON")


def install_epochalloc() -> Path:
    """Installs the C++ package, and returns its prefix."""
    options = ["-DEPOCHALLOC_BUILD_BENCHMARKS=OFF", "-DCMAKE_INSTALL_LIBDIR=lib"]
    folder = build(ROOT, BUILD / "epochalloc", *options)
    _cmake("--install", folder, "--prefix", BUILD / "prefix")
    return BUILD / "prefix"


def build_worker() -> Path:
    """Builds the LibTorch worker against the installed package, and returns its folder."""
    prefix = f"-DCMAKE_PREFIX_PATH={install_epochalloc()}"
    return build(ROOT / "bench" / "libtorch_worker", BUILD / "libtorch_worker", prefix)
