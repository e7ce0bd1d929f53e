"""Sends pickled token lists and image tensors over ZeroMQ to a worker, first under glibc and then
under epochalloc, and shows what the worker's memory did."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import zmq
from rich.progress import Progress

from bench import BenchError, allocators, console, memory
from bench.allocators import Allocator
from bench.console import MIB
from bench.workloads.serving import schedule

IDLE_SECONDS = 2


@dataclass(frozen=True)
class Outcome:
    sizes: dict[str, float | None]  # in bytes, by the title of their row
    seconds: float
    checksum: int


@dataclass(frozen=True)
class Worker:
    process: subprocess.Popen[bytes]
    socket: zmq.Socket[bytes]

    def call(self, message: object) -> Any:
        self._wait_for(zmq.POLLOUT)
        self.socket.send_pyobj(message)
        self._wait_for(zmq.POLLIN)
        return self.socket.recv_pyobj()

    def _wait_for(self, event: int) -> None:
        while not self.socket.poll(200, event):
            if self.process.poll() is not None:
                raise BenchError(f"the worker ended with status {self.process.returncode}")


@contextlib.contextmanager
def start_worker(allocator: Allocator) -> Iterator[Worker]:
    # Pickles run code, so the socket lies in a folder that only this user can enter.
    with (
        tempfile.TemporaryDirectory() as folder,
        zmq.Context() as context,
        context.socket(zmq.REQ) as socket,
    ):
        socket.linger = 0
        endpoint = f"ipc://{folder}/queue"
        try:
            socket.bind(endpoint)
        except zmq.ZMQError as error:
            raise BenchError(f"cannot make a socket under TMPDIR: {error}") from None
        command = [sys.executable, "-m", "bench.demo.worker", endpoint, allocator.name]
        with subprocess.Popen(command, env=allocator.environment(), cwd=allocators.ROOT) as process:
            try:
                yield Worker(process, socket)
            finally:
                process.kill()


def serve(allocator: Allocator, messages: int, bar: Progress) -> Outcome:
    task = bar.add_task(f"{allocator.name}: starting", total=messages)
    with start_worker(allocator) as worker:
        pid = worker.process.pid
        worker.call("account")
        memory.restart_peak(pid)
        start, sizes, seconds, checksum = memory.resident_bytes(pid), [], 0.0, 0
        for step in schedule(messages):
            result, took = worker.call(step)
            checksum, seconds = checksum + result, seconds + took
            sizes.append(memory.resident_bytes(pid))
            bar.update(task, advance=1, description=f"{allocator.name}: {sizes[-1] // MIB} MiB")
        peak = max(memory.peak_bytes(pid), *sizes)
        account, _ = worker.call("account")
        time.sleep(IDLE_SECONDS)
        idle = memory.resident_bytes(pid)
    rows = {
        "RSS before the first message": start,
        "RSS between messages, mean": statistics.fmean(sizes),
        "  growth since the start": statistics.fmean(sizes) - start,
        "RSS at its peak": peak,
        "RSS after the last message": sizes[-1],
        "  live: still in use": account["live"],
        "  cached: free, but kept": account["cached"],
        "  fragmented: free, but pinned": account["pinned"],
        "  other: libraries' data, stacks": sizes[-1] - sum(filter(None, account.values())),
        f"RSS after {IDLE_SECONDS} s of quiet": idle,
    }
    return Outcome(rows, seconds, checksum)


def table(outcomes: dict[str, Outcome]) -> str:
    def mib(size: float | None) -> str:
        return "in cached" if size is None else f"{size / MIB:.0f} MiB"

    columns = list(outcomes.values())
    rows = [[title, *(mib(each.sizes[title]) for each in columns)] for title in columns[0].sizes]
    rows.append(["Time in the worker", *(f"{each.seconds:.2f} s" for each in columns)])
    return console.markdown_table(["", *outcomes], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.demo", description=__doc__)
    parser.add_argument("--messages", type=console.count, default=1500)
    args = parser.parse_args()

    chosen = [allocators.find("glibc"), allocators.find("epochalloc")]
    for allocator in chosen:
        if fault := allocator.fault():
            raise BenchError(f"{allocator.name} cannot be measured: {fault}")
    with console.progress() as bar:
        outcomes = {allocator.name: serve(allocator, args.messages, bar) for allocator in chosen}
    if outcomes["glibc"].checksum != outcomes["epochalloc"].checksum:
        raise BenchError("the two workers computed different results")
    print(f"\n{table(outcomes)}\n")
    print(f"Both workers computed the same result from {args.messages} messages.")
    print("RSS leaves out mapped files. glibc's live and cached bytes include CPython's arenas.")


if __name__ == "__main__":
    console.run(main)
