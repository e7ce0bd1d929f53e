"""Cells that vary CPython or torch. Each installs the wheel, and runs the tests it bears on."""

import shutil

from tests.matrix.tools import MACHINE, conda_python, step, uv
from tests.matrix.wheel import (
    FREE_THREADED_PYTHON,
    OLDEST_GLIBC,
    OLDEST_PYTHON,
    manylinux_wheel,
    toolchain,
)
from tests.support.conda import conda_prefix
from tests.support.processes import ROOT

EMBEDDING_TESTS = "tests/python_hook/test_embedding.py"
PYTHON_TESTS = (
    "tests/python_hook/test_epoch.py",
    "tests/python_hook/test_hooks.py",
    "tests/python_hook/test_hooks_stay_off.py",
    "tests/python_hook/test_memray.py",
    "tests/python_hook/test_stats.py",
    "tests/python_hook/test_exhaustion.py::test_an_impossible_size_is_a_memory_error",
    "tests/python_hook/test_release.py::test_fork_sees_no_thread_of_ours",
    "tests/python_hook/cli/test_doctor.py::test_a_missing_torch_is_no_fault",
    "tests/python_hook/cli/test_ordinary_programs.py::"
    "test_a_multiprocessing_pool_gives_the_same_answers",
    "-k",
    "not hooks_torch and not conda",
)
TORCH_TESTS = (
    "tests/torch_hook/test_real_torch.py",
    "tests/torch_hook/test_package.py",
)
# The other allocators are the host's, and need its glibc.
GLIBC_TESTS = (
    "tests/python_hook/test_hooks.py",
    "tests/python_hook/test_release.py",
    "tests/python_hook/test_stats.py",
    "tests/python_hook/cli/test_doctor.py::test_a_missing_torch_is_no_fault",
    "-k",
    "not hooks_torch and not another_allocator",
)


def cpython(spec, folder, embedded=True):
    python = environment(folder, [spec], "memray")
    if embedded:
        return versions(python, "memray"), pytest(python, EMBEDDING_TESTS, *PYTHON_TESTS)
    return versions(python, "memray"), f"{pytest(python, *PYTHON_TESTS)}, embedding not run"


def torch_from_pypi(python_spec, requirement, folder):
    python = environment(folder, [python_spec], requirement, "numpy")
    return versions(python, "torch"), pytest(python, *TORCH_TESTS)


def torch_from_conda(specs, folder):
    python = environment(folder, specs)
    return versions(python, "torch"), pytest(python, *TORCH_TESTS)


def oldest_glibc(folder):
    """Gives a copy of the interpreter the loader and libraries that the wheel's tag promises."""
    python = environment(folder, [OLDEST_PYTHON])
    base = conda_python(OLDEST_PYTHON)
    glibc = toolchain() / f"{MACHINE}-conda-linux-gnu" / "sysroot" / "lib64"
    python.unlink()
    shutil.copy(base, python)
    patchelf = conda_prefix("patchelf") / "bin" / "patchelf"
    step(patchelf, "--set-interpreter", glibc / f"ld-{OLDEST_GLIBC}.so", python)
    step(patchelf, "--force-rpath", "--set-rpath", f"{glibc}:{base.parents[1] / 'lib'}", python)
    running = step(python, "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))").strip()
    assert running == f"glibc {OLDEST_GLIBC}", running
    return running, pytest(python, *GLIBC_TESTS)


def environment(folder, specs, *requirements):
    """A venv over a conda environment of `specs`, with the wheel. Returns its interpreter."""
    python = folder / "bin" / "python"
    base = conda_python(*specs)
    uv("venv", "--clear", "--system-site-packages", "--python", base, folder)
    # Only torch.compile uses Triton, which takes most of a gigabyte.
    unused = folder / "unused.txt"
    unused.write_text("triton\n")
    wheel = manylinux_wheel(FREE_THREADED_PYTHON in specs)
    options = ["--python", python, "--excludes", unused, "--refresh-package", "epochalloc"]
    uv("pip", "install", *options, wheel, "pytest>=8", *requirements)
    return python


def versions(python, package):
    code = f"""if True:
        import importlib.metadata, sys
        print("CPython", sys.version.split()[0] + sys.abiflags, end=", ")
        print({package!r}, importlib.metadata.version({package!r}))
    """
    return step(python, "-c", code).strip()


def pytest(python, *arguments):
    """Returns pytest's count of outcomes."""
    options = ["-q", "--tb=short", "-p", "no:cacheprovider"]
    output = step(python, "-m", "pytest", *options, *arguments, cwd=ROOT)
    return output.splitlines()[-1].partition(" in ")[0].split(", ")[0]
