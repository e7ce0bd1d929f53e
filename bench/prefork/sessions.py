"""Runs the loader or the service in an environment, for as long as the caller looks at it."""

import contextlib
import http.client
import json
import socket
import subprocess
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench import BenchError, memory
from bench.allocators import ROOT

WORKERS = 3


@contextlib.contextmanager
def loader(python: str, env: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """Yields what it has printed."""
    command = [python, "-Wignore", "-m", "bench.prefork.loader"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, cwd=ROOT, stdin=pipe, stdout=pipe) as process:
        assert process.stdout
        if not (line := process.stdout.readline()):
            raise BenchError(f"the loader ended with status {process.wait()}")
        yield json.loads(line)


class Service:
    def __init__(self, pid: int, port: int) -> None:
        self.pid = pid
        self._port = port
        self.workers: set[int] = set()
        self.visit("/")

    def visit(self, path: str) -> None:
        """Asks until every worker has answered."""
        self.workers = set()
        with ThreadPoolExecutor(WORKERS) as pool:
            while len(self.workers) < WORKERS:
                self.workers |= set(pool.map(self._get, [path] * WORKERS))

    def proportional_bytes(self) -> int:
        return sum(map(memory.proportional_bytes, {self.pid, *self.workers}))

    def _get(self, path: str) -> int:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port, 120)) as link:
            link.request("GET", path)
            return int(link.getresponse().read())


@contextlib.contextmanager
def service(python: str, env: Mapping[str, str]) -> Iterator[Service]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor, port = listener.fileno(), listener.getsockname()[1]
        command = [
            *(python, "-m", "gunicorn", "--preload", f"--workers={WORKERS}", "--timeout=300"),
            *(f"--bind=fd://{descriptor}", "--no-control-socket", "--log-level=warning"),
            "bench.prefork.service:app",
        ]
        process = subprocess.Popen(command, env=env, cwd=ROOT, pass_fds=[descriptor])
    with process:
        try:
            yield Service(process.pid, port)
        finally:
            process.terminate()
