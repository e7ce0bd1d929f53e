"""A running worker, driven one command at a time and watched from outside."""

import contextlib
import select
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench import BenchError
from bench.allocators import ROOT

REPLY_SECONDS = 600  # long enough to download a model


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
        self.pid = self._process.pid

    def ask(self, command: str) -> list[int]:
        with contextlib.suppress(BrokenPipeError):
            self._commands.write(f"{command}\n".encode())
        reply = b""
        while not reply.endswith(b"\n"):
            if not select.select([self._replies], [], [], REPLY_SECONDS)[0]:
                raise BenchError(f"{self.name} gave no reply to {command!r} in {REPLY_SECONDS} s")
            if not (more := self._replies.read(4096)):
                status = self._process.wait()
                self._errors.seek(0)
                errors = self._errors.read()[-2000:]
                raise BenchError(f"{self.name} ended with status {status}:\n{errors}")
            reply += more
        return [int(word) for word in reply.split()]

    def close(self) -> None:
        # The worker has nothing to save, and an interpreter with torch takes seconds to exit.
        self._process.kill()
        self._process.wait()
        for file in (self._commands, self._replies, self._errors):
            file.close()
