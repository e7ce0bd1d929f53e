"""Builds a manylinux wheel into dist/, with a compiler whose headers and libc are old enough."""

import argparse
import functools
import os
import re
import shutil
import sys
import zipfile

from tests.matrix.tools import (
    BUILD,
    CONDA_PLATFORM,
    JOBS,
    MACHINE,
    conda_compilers,
    conda_python,
    step,
    uv,
)
from tests.support.conda import conda_prefix
from tests.support.processes import ROOT

OLDEST_GLIBC = "2.17"
OLDEST_PYTHON = "python=3.10"
FREE_THREADED_PYTHON = "python-freethreading=3.14"
PLATFORM = f"manylinux_{OLDEST_GLIBC.replace('.', '_')}_{MACHINE}"


def toolchain():
    return conda_prefix(f"gxx_{CONDA_PLATFORM}=15", f"sysroot_{CONDA_PLATFORM}={OLDEST_GLIBC}")


@functools.cache
def manylinux_wheel(free_threaded):
    """One wheel serves every CPython with a GIL. A free-threaded one has no stable ABI."""
    folder = BUILD / ("wheel-free-threaded" if free_threaded else "wheel")
    python = conda_python(FREE_THREADED_PYTHON if free_threaded else OLDEST_PYTHON)
    wheel = repair(build(python, folder), folder / "repaired")
    check_search_paths(wheel, folder / "unpacked")
    return wheel


def build(python, folder):
    builder = folder / "venv" / "bin" / "python"
    uv("venv", "--allow-existing", "--python", python, folder / "venv")
    uv("pip", "install", "--python", builder, "build", "scikit-build-core")

    # conda's GCC puts its own folder on the search path of all it links. Its built-in specs do not.
    compilers, specs = conda_compilers(toolchain()), folder / "built-in.specs"
    specs.write_text(step(compilers["CC"], "-dumpspecs"))
    env = compilers | {"LDFLAGS": f"-specs={specs}", "CMAKE_BUILD_PARALLEL_LEVEL": JOBS}

    output = folder / "built"
    shutil.rmtree(output, ignore_errors=True)
    options = ["--wheel", "--no-isolation", f"-Cbuild-dir={folder / 'cmake'}", "-o", output]
    step(builder, "-m", "build", *options, ROOT, env=env, cwd=folder)
    (wheel,) = output.iterdir()
    return wheel


def repair(wheel, output):
    """auditwheel refuses a wheel that needs more than the platform has, and tags any other."""
    shutil.rmtree(output, ignore_errors=True)
    env = {"PATH": f"{conda_prefix('patchelf') / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    options = ["--plat", PLATFORM, "--only-plat", "-w", output]
    step(sys.executable, "-m", "auditwheel", "repair", *options, wheel, env=env)
    (repaired,) = output.iterdir()
    return repaired


def check_search_paths(wheel, folder):
    """A process has one heap only while both libraries keep the core's SONAME."""
    shutil.rmtree(folder, ignore_errors=True)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    found = {
        path.name.partition(".")[0]: re.findall(
            r"\((?:SONAME|RPATH|RUNPATH)\).*\[(.*)\]", step("readelf", "--dynamic", path)
        )
        for path in folder.rglob("*.so*")
    }
    assert found == {
        "_native": ["$ORIGIN/lib"],
        "libepochalloc": ["libepochalloc.so.1"],
        "libepochalloc_diagnosis-0": [],
        "libepochalloc_preload": ["libepochalloc.so.1"],
    }, found


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.matrix.wheel", description=__doc__)
    parser.add_argument("--free-threaded", action="store_true", help=f"for {FREE_THREADED_PYTHON}")
    wheel = manylinux_wheel(parser.parse_args().free_threaded)
    (ROOT / "dist").mkdir(exist_ok=True)
    print(os.path.relpath(shutil.copy(wheel, ROOT / "dist")))


if __name__ == "__main__":
    main()
