import os
import signal
import subprocess

import pytest

from tests.support.processes import COMMAND, environment, run


@pytest.mark.parametrize("unbuffered", [None, "1"])
@pytest.mark.parametrize("command", ["path", "doctor"])
def test_a_reader_that_has_left_is_no_error(command, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    env = environment({"PYTHONUNBUFFERED": unbuffered})
    with open(writer, "wb") as pipe:
        result = subprocess.run([*COMMAND, command], env=env, stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (128 + signal.SIGPIPE, b"")


@pytest.mark.parametrize("command", ["path", "top", "metrics"])
@pytest.mark.parametrize(
    ("redirection", "cause"), [(">&-", "Bad file"), (">/dev/full", "No space")]
)
def test_output_that_cannot_be_written_gives_one_line(command, redirection, cause):
    result = run("sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, command, check=False)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, cause in line) == (1, True)


def test_run_passes_on_a_closed_output():
    script = '"$@" run -- sh -c "test ! -e /proc/self/fd/1" >&-'
    assert run("sh", "-c", script, "sh", *COMMAND).stderr == ""
