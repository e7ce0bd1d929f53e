"""Fixtures for the integrations' tests, whose servers listen on loopback or a Unix socket alone."""

import contextlib
import os
import signal
import subprocess

import pytest

from tests.support.processes import environment

# These need an environment of their own: `make test-integrations` names the folder.
collect_ignore = ["heavy"]


@pytest.fixture
def start(tmp_path):
    """Starts a server that lasts as long as the test. Its output goes to the test's own."""
    processes = []

    def start(*command, env=None, **options):
        words = [str(word) for word in command]
        process = subprocess.Popen(
            words, env=environment(env), cwd=tmp_path, start_new_session=True, **options
        )
        processes.append(process)
        return process

    yield start
    for process in reversed(processes):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
