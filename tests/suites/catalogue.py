"""The suites: which modules each has, and the command that runs one."""

import importlib.metadata
import subprocess
import sys

# What CI runs. multiprocessing's cases are the same for each start method, and fork is the one that
# an allocator has to survive.
QUICK_MODULES = (
    "test_multiprocessing_fork",
    "test_subprocess",
    "test_threading",
    "test_thread",
    "test_threading_local",
    "test_threadsignals",
    "test_fork1",
    "test_wait4",
    "test_gc",
    "test_pickle",
    "test_ctypes",
    "test_tracemalloc",
)


class SuiteMissingError(Exception):
    pass


def select(names, modules):
    """The modules with these names. Newer CPythons list test_x as test.test_x.test_y and so on."""
    return [
        module
        for name in dict.fromkeys(names)
        for module in modules
        if module == name or module.startswith((f"{name}.", f"test.{name}."))
    ]


class CPython:
    """The regression suite, with none of its optional resources, such as the network."""

    name = "cpython"
    # Most of it sleeps, so a core has room for several modules.
    jobs_per_core = 2
    good_statuses = (0, 4)  # 4: no test ran
    failure_status = 2
    logs_failures = True

    def version(self):
        return sys.version

    def modules(self):
        listing = [sys.executable, "-m", "test", "--list-tests"]
        modules = subprocess.run(listing, stdout=subprocess.PIPE, text=True).stdout.split()
        # Some releases do not install the tests that are packages, such as multiprocessing's.
        if missing := [name for name in QUICK_MODULES if not select([name], modules)]:
            raise SuiteMissingError(
                f"{sys.executable} lacks {missing[0]} of CPython's regression suite. On Debian and"
                f" Ubuntu, use /usr/bin/python3 with libpython3.{sys.version_info.minor}-testsuite."
            )
        return modules

    def arguments(self, module, report):
        # The VSOCK tests leave loopback, and need no resource to do so. On a kernel without
        # UDP-Lite, its tests fail in threads, and that ends all of test_socket.
        ignored = ["--ignore", "*VSOCK*", "--ignore", "*UDPLITE*"]
        return ["test", "-v", *ignored, "--junit-xml", report, module]


class NumPy:
    """What `numpy.test()` runs: all but the tests that are marked slow. A module is a folder."""

    name = "numpy"
    jobs_per_core = 1
    good_statuses = (0, 5)  # 5: no test ran
    failure_status = 1
    logs_failures = False

    def version(self):
        return f"{importlib.metadata.version('numpy')} on {sys.version}"

    def modules(self):
        try:
            files = importlib.metadata.files("numpy")
        except importlib.metadata.PackageNotFoundError:
            raise SuiteMissingError(f"{sys.executable} lacks numpy.") from None
        tests = (file for file in files if file.match("tests/test_*.py"))
        return sorted({".".join(file.parent.parts) for file in tests})

    def arguments(self, module, report):
        site = importlib.metadata.distribution("numpy").locate_file("")
        # Without -c, pytest would find this project's settings above the virtual environment.
        settings = ["-c", "/dev/null", "--rootdir", f"{site}/numpy", "-p", "no:cacheprovider"]
        selection = ["-m", "not slow", f"{site}/{module.replace('.', '/')}"]
        return ["pytest", "-q", *settings, "--junit-xml", report, *selection]
