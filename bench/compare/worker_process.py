"""A running worker, driven one command at a time and watched from outside."""

import contextlib
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench import BenchError
from bench.allocators import ROOT

REPLY_SECONDS = 600  # long enough to download a model
REAP_SECONDS = 1


class WorkerProcess:
    def __init__(self, name: str, command: Sequence[str | Path], env: Mapping[str, str]) -> None:
        self.name = name
        self._errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            command,
            env=env,
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,
        )
        assert self._process.stdin
        assert self._process.stdout
        self._commands = self._process.stdin
        self._replies = self._process.stdout
        self.pid = self._process.pid  # of the process that takes the commands

    def ask(self, command: str) -> list[int]:
        with contextlib.suppress(BrokenPipeError):
            self._commands.write(f"{command}\n".encode())
        reply = b""
        while not reply.endswith(b"\n"):
            if not select.select([self._replies], [], [], REPLY_SECONDS)[0]:
                raise BenchError(f"{self.name} gave no reply to {command!r} in {REPLY_SECONDS} s")
            if not (more := self._replies.read(4096)):
                status, self.pid = self._process.wait(), self._process.pid
                self._errors.seek(0)
                errors = self._errors.read()[-2000:]
                raise BenchError(f"{self.name} ended with status {status}:\n{errors}")
            reply += more
        return [int(word) for word in reply.split()]

    def fork(self) -> None:
        """A child takes the commands until `join`, while its parent waits and shares its pages."""
        (self.pid,) = self.ask("fork")

    def join(self) -> None:
        """Ends the child, if there is one."""
        if self.pid != self._process.pid:
            self.ask("join")
            self.pid = self._process.pid

    def close(self) -> None:
        # The worker has nothing to save, and an interpreter with torch takes seconds to exit.
        if self.pid != self._process.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            # The parent reaps it and exits, so that no orphan is left.
            self._commands.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(REAP_SECONDS)
            self.pid = self._process.pid
        self._process.kill()
        self._process.wait()
        for file in (self._commands, self._replies, self._errors):
            file.close()
