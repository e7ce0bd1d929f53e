"""Allocates sampled blocks wherever an interpreter's frames are least in order, and exits in the
midst of it. Run as a script, on any version; it prints the stack that one kept block was given."""

import asyncio
import contextlib
import ctypes
import gc
import json
import os
import sys
import threading
import time

import epochalloc

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
libc.free.argtypes = [ctypes.c_void_p]


def allocate(malloc=libc.malloc, free=libc.free):
    free(malloc(4 << 20))  # without the GIL
    return bytearray(300 << 10)


class Noisy:
    def __init__(self, cyclic=False):
        self.me = self if cyclic else None
        allocate()

    def __del__(self, allocate=allocate):
        allocate()


def cleared_frames(depth):
    """Its locals die while its frame is torn down, at every depth of the frame stack."""
    noisy = Noisy() if depth % 20 == 0 else None
    return (cleared_frames(depth - 1) if depth else 0) + (noisy is None)


def half_built_frames(*arguments, **names):
    def closure():
        return arguments, names

    yield closure
    yield Noisy()


def raising(depth):
    noisy = Noisy()
    if depth:
        raising(depth - 1)
    raise ValueError(noisy)


async def task():
    await asyncio.sleep(0)
    return Noisy()


def churn():
    cleared_frames(300)
    for _ in range(5):
        abandoned = half_built_frames(*range(40_000), name=Noisy(cyclic=True))
        next(abandoned)
        exec(compile("Noisy()", f"<made {time.monotonic()}>", "exec"))
    with contextlib.suppress(ValueError):
        raising(5)
    asyncio.run(task())
    gc.collect(0)


def churn_for_ever():
    while True:
        allocate()


def café_挙_𠀀():
    # Neither the blank line nor the loop may put the line off.

    for _ in range(1):
        kept = [
            b"k" * (_ + (512 << 20)),  # the site
        ]
    return kept


def main(seconds):
    kept = café_挙_𠀀()
    site = epochalloc.diagnose().sites[0]
    del kept
    print(json.dumps([frame.as_dict() for frame in site.stack]), flush=True)

    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        threads = [threading.Thread(target=churn) for _ in range(3)]
        for thread in threads:
            thread.start()
        sys.setprofile(lambda *_: None)
        churn()
        sys.setprofile(None)
        if os.fork() == 0:
            cleared_frames(40)
            os._exit(0 if epochalloc.diagnose().survivors else 1)
        assert os.wait()[1] == 0
        for thread in threads:
            thread.join()
    for _ in range(4):
        threading.Thread(target=churn_for_ever, daemon=True).start()
    sys.last_words = Noisy(cyclic=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
