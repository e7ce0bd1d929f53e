"""Every case whose outcome differs under epochalloc, with its cause."""

from tests.suites.comparison import Known
from tests.suites.results import FAILED_SUBTEST

_PYTHONMALLOC = "test.test_cmd_line.CmdLineTest.test_pythonmalloc"

KNOWN = (
    Known(_PYTHONMALLOC, "One of its subtests differs."),
    Known(
        f"{_PYTHONMALLOC} (env_var=None, name='pymalloc')",
        "It asks for the name of the default allocator, and CPython can name only its own.",
        preloaded=FAILED_SUBTEST,
    ),
    Known(
        "test.test_multiprocessing_forkserver.WithProcessesTestProcess.test_child_fd_inflation",
        "It expects equal counts of descriptors, and a child that publishes has one more.",
    ),
    Known(
        "test.test_sys.SysModuleTest.test_debugmallocstats",
        "It expects pymalloc's statistics, which CPython prints only while pymalloc is in use.",
    ),
    Known(
        "test.test_sys.SysModuleTest.test_getallocatedblocks",
        "It expects pymalloc's count of blocks to be above 0, and pymalloc serves none.",
    ),
)
