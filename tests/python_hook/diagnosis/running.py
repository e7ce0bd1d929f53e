"""Workers that stay running, for the commands that read them from outside."""

import contextlib
import subprocess
import textwrap

from tests.support.processes import COMMAND, Mode, environment, python_command, run

HOSTILE = '<img src=x onerror=alert(1)>"\x1b[31m\n[red]'
# ctypes keeps the GIL for calls through PyDLL.
HANG = "ctypes.PyDLL(None).sleep(600)"


@contextlib.contextmanager
def running(code, then=HANG, env=None, mode=Mode.PRELOADED):
    """Yields the process once `code` has run. By default it then hangs, holding the GIL."""
    code = "\n".join(
        [
            "from tests.python_hook.diagnosis.workers import *; import os, sys, time",
            textwrap.dedent(code),
            "print('ready', flush=True)",
            textwrap.dedent(then),
        ]
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(python_command(code, mode), env=environment(env), **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            process.kill()


def command(*words, **options):
    return run(*COMMAND, *words, **options)


def refusal(*words, **options):
    """The message of a command that has to fail cleanly."""
    result = command(*words, check=False, **options)
    assert (result.returncode, result.stdout) == (1, "")
    assert "Traceback" not in result.stderr
    return result.stderr
