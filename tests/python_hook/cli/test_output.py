import os
import signal
import subprocess

import pytest

from tests.support.processes import COMMAND, environment


@pytest.mark.parametrize("unbuffered", [None, "1"])
@pytest.mark.parametrize("command", ["path", "doctor"])
def test_a_reader_that_has_left_is_no_error(command, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    env = environment({"PYTHONUNBUFFERED": unbuffered})
    with open(writer, "wb") as pipe:
        result = subprocess.run([*COMMAND, command], env=env, stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (128 + signal.SIGPIPE, b"")
