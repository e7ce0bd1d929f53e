"""Starts a server on loopback, talks to it, and finds its processes."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import BenchError

WAIT_SECONDS = 900
MODEL_NAME = "model"
# No usage statistics, and no address but loopback.
PRIVATE = {
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}


def vllm_command(model: str, *options: str) -> list[str]:
    """Small enough for two cores and 4 GiB."""
    return [
        *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model),
        *("--enforce-eager", "--max-model-len=4096", "--max-num-seqs=16"),
        *(f"--kv-cache-memory-bytes={256 << 20}", "--gpu-memory-utilization=0.1", *options),
    ]


@dataclass(frozen=True)
class Reply:
    text: str
    first_token_seconds: float
    seconds: float


@dataclass(frozen=True)
class Server:
    pid: int
    port: int

    def _request(self, path: str, body: bytes | None = None) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=WAIT_SECONDS)
        headers = {"Content-Type": "application/json", "Connection": "close"}
        connection.request("POST" if body else "GET", path, body, headers)
        return connection.getresponse()

    def is_ready(self) -> bool:
        try:
            with self._request("/health") as response:
                return response.status == 200
        except ConnectionError:
            return False

    def chat(self, content: object, tokens: int) -> Reply:
        """Streams a greedy answer of exactly that many tokens."""
        body = {"model": MODEL_NAME, "messages": [{"role": "user", "content": content}]}
        options = {"max_tokens": tokens, "ignore_eos": True, "temperature": 0, "stream": True}
        encoded = json.dumps(body | options).encode()
        began, times, text = time.perf_counter(), [], ""
        with self._request("/v1/chat/completions", encoded) as response:
            if response.status != 200:
                raise BenchError(f"the server answered {response.status}: {response.read(500)!r}")
            for line in filter(lambda line: line.startswith(b"data: {"), response):
                chunk = json.loads(line.removeprefix(b"data: "))
                if "error" in chunk:
                    raise BenchError(f"the server failed: {chunk['error']}")
                times.append(time.perf_counter() - began)
                text += "".join(x["delta"].get("content") or "" for x in chunk["choices"])
        if not times:
            raise BenchError("the server sent an empty answer")
        return Reply(text, times[0], times[-1])


def descendant(root: int, name: str) -> int:
    """The process at or below `root` that has this in its title."""
    pids = [root]
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if name.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                pids += map(int, children.read_text().split())
    raise BenchError(f"the server has no process named {name}")


@contextlib.contextmanager
def serve(command: Sequence[str], environment: Mapping[str, str], log: Path) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--host=127.0.0.1", f"--port={port}", f"--served-model-name={MODEL_NAME}"],
            env={"VLLM_CPU_OMP_THREADS_BIND": "nobind", **environment, **PRIVATE},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        server, deadline = Server(process.pid, port), time.monotonic() + WAIT_SECONDS
        while not server.is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                last_lines = "\n".join(log.read_text(errors="replace").splitlines()[-10:])
                raise BenchError(f"the server did not start; {log} ends:\n{last_lines}")
            time.sleep(0.5)
        yield server
    finally:
        # Given the chance, it removes its shared memory.
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
