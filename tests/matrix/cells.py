"""The cells. Each takes a folder of its own, and returns the versions it found and its result."""

from functools import partial

from tests.matrix.native_cells import aarch64, clang, newest_gcc
from tests.matrix.python_cells import cpython, oldest_glibc, torch_from_conda, torch_from_pypi
from tests.matrix.wheel import FREE_THREADED_PYTHON

CELLS = {
    **{f"python-3.{minor}": partial(cpython, f"python=3.{minor}") for minor in range(10, 15)},
    # From 3.15 on, conda-forge's python package has no libpython.
    "python-3.15": partial(cpython, "python=3.15", embedded=False),
    "python-free-threaded": partial(cpython, FREE_THREADED_PYTHON),
    "glibc-oldest": oldest_glibc,
    "torch-2.4-pypi": partial(torch_from_pypi, "python=3.10", "torch==2.4.*"),
    "torch-2.11-pypi": partial(torch_from_pypi, "python=3.13", "torch==2.11.*"),
    "torch-newest-pypi": partial(torch_from_pypi, "python=3.11", "torch"),
    "torch-2.4-conda": partial(torch_from_conda, ["python=3.12", "pytorch 2.4.* cpu_generic*"]),
    "torch-2.10-conda": partial(torch_from_conda, ["python=3.14", "pytorch 2.10.* cpu_generic*"]),
    "torch-newest-conda": partial(torch_from_conda, ["pytorch * cpu*"]),
    "clang": clang,
    "gcc-newest": newest_gcc,
    "aarch64": aarch64,
}
