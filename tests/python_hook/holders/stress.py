"""Walks again and again while other threads are in the middle of everything. Prints the paths."""

import asyncio
import contextlib
import functools
import gc
import json
import sys
import threading
import time

import epochalloc


class Slow:
    """Its finaliser gives up the GIL, so walks see frames and cycles that are half torn down."""

    def __init__(self):
        self.body = b"x" * 300_000

    def __del__(self):
        time.sleep(0.0005)


def cycles():
    for _ in range(5):
        slow = Slow()
        slow.callback = functools.partial(lambda: slow)  # noqa: B023
        type("Temporary", (), {"slow": Slow(), "method": lambda self: __class__})  # noqa: F821
    gc.collect(0)


def frames():
    def fail(depth):
        slow = Slow()
        return fail(depth - 1) if depth else slow.missing

    def produce():
        slow = Slow()
        yield slow

    with contextlib.suppress(AttributeError):
        fail(3)
    finished, suspended = produce(), produce()
    return list(finished), next(suspended), tuple(Slow() for _ in range(3))


def tasks():
    async def stream():
        slow = Slow()
        yield slow

    async def consume():
        async for slow in stream():
            await asyncio.sleep(0.001, slow)

    async def main():
        await asyncio.gather(consume(), consume())

    asyncio.run(main())


def threads():
    thread = threading.Thread(target=setattr, args=(threading.local(), "slow", Slow()))
    thread.start()
    thread.join()


def repeat(work):
    while not done.is_set():
        work()


done = threading.Event()
workers = [threading.Thread(target=repeat, args=[job]) for job in (cycles, frames, tasks, threads)]
for worker in workers:
    worker.start()
paths = set()
for _ in range(int(sys.argv[1])):
    paths |= {holder.path for holder in epochalloc.diagnose(holders=True).holders}
done.set()
for worker in workers:
    worker.join()
print(json.dumps(sorted(paths)))
