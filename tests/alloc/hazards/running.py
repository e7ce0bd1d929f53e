"""Starts processes that may hang or fork, and reads them from outside."""

import contextlib
import json
import os
import signal
import subprocess

from tests.support.child import wait_until
from tests.support.processes import COMMAND, environment, run

PATIENCE_SECONDS = 60


@contextlib.contextmanager
def started(*command, env=None):
    """On leaving it kills the process's whole group, as a hung child would outlive its parent."""
    with subprocess.Popen(
        [str(word) for word in command],
        env=environment(env),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finish(process):
    """Closes the process's input, and returns its output. It has to exit with 0."""
    output, _ = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == 0, f"exit status {process.returncode}\n{output}"
    return output


def wait_for_grown_mapping(process, targets):
    """Waits until `epochalloc diagnose` names an anonymous mapping in one of `targets()`."""

    def is_named():
        assert process.poll() is None, f"exit status {process.returncode}"
        texts = [run(*COMMAND, "diagnose", "--json", t, check=False).stdout for t in targets()]
        mappings = [mapping for text in texts if text for mapping in json.loads(text)["mappings"]]
        return any(mapping["kind"] == "anonymous" for mapping in mappings)

    wait_until(is_named, PATIENCE_SECONDS)
