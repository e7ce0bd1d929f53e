"""Cells that vary the compiler or the processor, and run the GoogleTest programs."""

import re
from pathlib import Path

from tests.matrix.tools import CONDA_PLATFORM, JOBS, conda_compilers, step
from tests.support.conda import conda_prefix
from tests.support.processes import ROOT

OPTIONS = (
    "-DEPOCHALLOC_WERROR=ON",
    "-DEPOCHALLOC_BUILD_TESTS=ON",
    "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON",
)
ALL_BUT_ENDURANCE = ("-E", "endurance")
# The others start programs of their own, which the kernel would not pass to QEMU.
UNDER_QEMU = {
    "heap": "heap_test",
    "host": "host_test",
    "diagnosis": "diagnosis_test",
    "torch_takeover": "takeover_test",
}


def clang(folder):
    build(ROOT, folder, *OPTIONS, env={"CC": "clang", "CXX": "clang++"})
    return version_of("clang++"), ctest(folder, *ALL_BUT_ENDURANCE)


def newest_gcc(folder):
    prefix = conda_prefix(
        f"gxx_{CONDA_PLATFORM}", f"sysroot_{CONDA_PLATFORM}=2.34", "gtest", "gmock"
    )
    compilers = conda_compilers(prefix)
    build(ROOT, folder, *OPTIONS, f"-DCMAKE_PREFIX_PATH={prefix}", env=compilers)
    return version_of(compilers["CXX"]), ctest(folder, *ALL_BUT_ENDURANCE)


def aarch64(folder):
    toolchain = f"-DCMAKE_TOOLCHAIN_FILE={Path(__file__).with_name('aarch64.cmake')}"
    gtest = folder / "gtest-prefix"
    install = f"-DCMAKE_INSTALL_PREFIX={gtest}"
    build("/usr/src/googletest", folder / "gtest", toolchain, install, targets=["install"])
    targets = ["epochalloc_preload", "epochalloc_malloc", *UNDER_QEMU.values()]
    build(ROOT, folder, *OPTIONS, toolchain, f"-DCMAKE_PREFIX_PATH={gtest}", targets=targets)
    return version_of("aarch64-linux-gnu-g++"), ctest(folder, "-R", f"^({'|'.join(UNDER_QEMU)})$")


def build(source, folder, *options, targets=("all",), env=None):
    step("cmake", "-S", source, "-B", folder, "-G", "Ninja", *options, env=env)
    step("ninja", "-C", folder, "-j", JOBS, "-k", 0, *targets)


def version_of(compiler):
    first_line = step(compiler, "--version").splitlines()[0]
    return f"{'Clang' if 'clang' in first_line else 'GCC'} {first_line.split()[-1]}"


def ctest(folder, *choice):
    options = ["--output-on-failure", "--no-tests=error", "-j", JOBS]
    output = step("ctest", "--test-dir", folder, *options, *choice)
    return f"{re.search(r'0 tests failed out of ([0-9]+)', output)[1]} programs passed"
