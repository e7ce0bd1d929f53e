"""The engine's side: starts a worker process and calls it as vLLM's executor does."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from multiprocessing import Pipe
from typing import Any

from vllm.distributed.device_communicators.shm_broadcast import MessageQueue

from bench import BenchError
from bench.allocators import ROOT

# "ring" is a worker on the engine's host, to which a message too large for a chunk of shared memory
# goes by Unix socket. "socket" is a worker on another host: TCP, here on loopback.
TRANSPORTS = ("ring", "socket")
CHUNK_BYTES = 16 << 20  # vLLM's default
REPLY_SECONDS = 300


@dataclass
class Session:
    pid: int
    requests: Any
    replies: Any

    def call(self, method: str | bytes, *args: object) -> Any:
        self.requests.enqueue((method, args, {}, 0), timeout=REPLY_SECONDS)
        status, result = self.replies.dequeue(timeout=REPLY_SECONDS)
        if status.name != "SUCCESS":
            raise BenchError(f"the worker failed: {result}")
        return result


def _close(queue: Any) -> None:
    """Left to the collector, a queue's ZeroMQ context can wait for ever for its own sockets."""
    (queue.local_socket or queue.remote_socket).context.destroy(linger=0)


@contextlib.contextmanager
def session(transport: str, environment: Mapping[str, str]) -> Iterator[Session]:
    local_readers = int(transport == "ring")
    with contextlib.ExitStack() as stack:
        requests = MessageQueue(
            1, local_readers, max_chunk_bytes=CHUNK_BYTES, connect_ip="127.0.0.1"
        )
        stack.callback(_close, requests)
        ours, theirs = Pipe()
        stack.enter_context(ours)
        with theirs:
            command = [sys.executable, "-m", "bench.vllm_queue.worker", str(theirs.fileno())]
            worker = subprocess.Popen(
                command, env=environment, cwd=ROOT, pass_fds=[theirs.fileno()]
            )
        stack.enter_context(worker)
        stack.callback(worker.kill)
        try:
            ours.send(requests.export_handle())
            replies = MessageQueue.create_from_handle(ours.recv(), 0)
        except (EOFError, ConnectionError):
            raise BenchError("the worker stopped as it started") from None
        stack.callback(_close, replies)
        requests.wait_until_ready()
        replies.wait_until_ready()
        yield Session(worker.pid, requests, replies)
