"""Every case whose outcome differs under epochalloc, with its cause."""

from tests.suites.comparison import Known

KNOWN = (
    Known(
        "test.test_cmd_line.CmdLineTest.test_pythonmalloc (env_var=None, name='pymalloc')",
        "It asks for the name of the default allocator, and CPython can name only its own.",
    ),
)
