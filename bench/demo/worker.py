"""The demo's worker: python -m bench.demo.worker ENDPOINT glibc|epochalloc"""

import contextlib
import os
import pickle
import re
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import zmq

from bench import this_process
from bench.workloads.serving import Engine, Step


def pymalloc_bytes() -> tuple[int, int]:
    """What CPython's small-object arenas have in use and free. It only prints these figures."""
    with tempfile.TemporaryFile("w+") as capture:
        stderr = os.dup(2)
        os.dup2(capture.fileno(), 2)
        try:
            sys._debugmallocstats()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        capture.seek(0)
        text = capture.read()

    def figure(label: str) -> int:
        found = re.search(rf"{label}[^=\n]*= *([\d,]+)", text)
        return int(found[1].replace(",", "")) if found else 0

    free = figure("bytes in available blocks") + figure("unused pools")
    return figure("bytes in allocated blocks"), free


def glibc_account() -> dict[str, int | None]:
    (malloc_live, malloc_free), (small_live, small_free) = (
        this_process.glibc_bytes(),
        pymalloc_bytes(),
    )
    return {"live": malloc_live + small_live, "cached": malloc_free + small_free, "pinned": None}


def main(endpoint: str, allocator: str) -> None:
    epoch: Callable[[str], AbstractContextManager[object]] = contextlib.nullcontext
    account = glibc_account
    if allocator == "epochalloc":
        import epochalloc

        def account() -> dict[str, int | None]:
            s = epochalloc.stats()
            return {"live": s.live_bytes, "cached": s.cached_bytes, "pinned": s.fragmented_bytes}

        epoch = epochalloc.epoch

    engine = Engine()

    def handle(message: Step | str) -> Any:
        return engine.execute(message) if isinstance(message, Step) else account()

    producer = os.getppid()
    socket = zmq.Context().socket(zmq.REP)
    socket.connect(endpoint)
    while os.getppid() == producer:
        if socket.poll(5000):
            began = time.perf_counter()
            with epoch("execute"):
                result = handle(pickle.loads(socket.recv()))
            socket.send_pyobj((result, time.perf_counter() - began))


if __name__ == "__main__":
    main(*sys.argv[1:])
