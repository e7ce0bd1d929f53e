"""A Python program: python -m bench.ordinary.program SEED THREADS MIB epoch|none HABIT...

It answers a first line on standard input once it has started, and a second with the nanoseconds of
CPU time that its rounds took. native.cpp does the same.
"""

import contextlib
import importlib
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench.ordinary.habits import HABITS

# Of the program's size, in each round.
SHARES = (1, 0.25, 1, 1, 0.25, 1)


def main(seed: str, thread_count: str, mib: str, boundary: str, *names: str) -> None:
    rng, threads = random.Random(int(seed)), int(thread_count)
    rounds = [HABITS[name](rng) for name in names]
    marked = boundary == "epoch"
    scope = importlib.import_module("epochalloc").epoch if marked else contextlib.nullcontext
    kept: list[list[list[Any]]] = [[[] for _ in rounds] for _ in range(threads)]
    # Waiting for one another makes the peak independent of how threads are scheduled.
    together = threading.Barrier(threads)

    def serve(size: int, own: list[list[Any]]) -> None:
        with scope():
            for run, store in zip(rounds, own, strict=True):
                result = run(size, store)
                together.wait()
                del result

    input()
    print(0, flush=True)
    input()
    began = time.process_time_ns()
    with ThreadPoolExecutor(threads) as pool:
        for share in SHARES:
            sizes = [int(share * (int(mib) << 20) / threads)] * threads
            list((pool.map if threads > 1 else map)(serve, sizes, kept))
        print(time.process_time_ns() - began, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
