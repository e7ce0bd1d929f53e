"""Models of workers, sound and faulty. Each is a generator that handles one message at each step.

A line that ends in "# the site" is the one that a diagnosis of its worker has to name.
"""

import collections
import contextlib
import ctypes
import gc
import inspect
import itertools
import json
import mmap
import pickle
import random
import time  # noqa: F401

import epochalloc

KIB = 1 << 10
MIB = 1 << 20


def serve(worker, messages, label="handle", marked=True):
    """Returns the running worker, which keeps all that it has leaked."""
    steps = worker()
    next(steps)  # set-up
    resume(steps, messages, label, marked)
    return steps


def resume(steps, messages, label="handle", marked=True):
    for _ in range(messages):
        with epochalloc.epoch(label) if marked else contextlib.nullcontext():
            next(steps)


def site_line(worker):
    lines, first = inspect.getsourcelines(worker)
    (offset,) = (index for index, line in enumerate(lines) if line.endswith("# the site\n"))
    return first + offset


def _scratch(rng):
    """What any message allocates and frees again."""
    return len(b"s" * rng.randint(100 * KIB, 2 * MIB)) + len([str(n) for n in range(500)])


def jobs_in_cycles():
    """A job's retry hook closes over the job, and the collector is off."""
    import torch

    gc.disable()
    rng = random.Random(1)

    def accept():
        job = {"frames": torch.ones(rng.randint(128 * KIB, 384 * KIB))}  # the site
        job["retry"] = lambda: job

    while True:
        yield
        _scratch(rng)
        accept()


def forgotten_free():
    """Every third reply skips the free of its 192 KiB buffer."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    rng = random.Random(2)
    for number in itertools.count():
        yield
        _scratch(rng)
        buffer = libc.malloc(192 * KIB)  # the site
        ctypes.memset(buffer, 7, 192 * KIB)
        if number % 3:
            libc.free(ctypes.c_void_p(buffer))


def kept_messages():
    """Each unpickled message has about 200 KiB of token ids, and an image of 256 KiB."""
    import torch

    wire = pickle.dumps({"tokens": list(range(1000, 6000)), "image": torch.ones(64 * KIB)})
    seen = []
    while True:
        yield
        message = pickle.loads(wire)  # the site
        seen.append(message)


def growing_log():
    """One buffer grows by realloc, so the block that holds the leak is always young."""
    log = bytearray()
    entry = b"e" * (256 * KIB)
    while True:
        yield
        log += entry  # the site


def scattered_survivors():
    """One row in 30 of a single huge message stays."""
    kept = []
    row = '{"name": "row number one", "scores": [1.5, 2.5]}'
    document = f"[{','.join([row] * 500)}]"
    for number in itertools.count():
        yield
        rows = []
        for _ in range(800 if number == 2 else 1):
            rows += json.loads(document)  # the site
        kept += rows[::30]
        del rows


def _direct_maps(flags):
    kept = []
    while True:
        yield
        kept.append(mmap.mmap(-1, 256 * KIB, flags=flags))
        for offset in range(0, 256 * KIB, 4 * KIB):
            kept[-1][offset] = 1


def private_maps():
    return _direct_maps(mmap.MAP_PRIVATE)


def shared_maps():
    return _direct_maps(mmap.MAP_SHARED)


def ucx_queue():
    from tests.support import ucx

    ucx.start()
    page = mmap.mmap(-1, 4 * KIB, flags=mmap.MAP_PRIVATE)
    while True:
        yield
        for _ in range(1000):
            page.madvise(mmap.MADV_DONTNEED)


def bounded_cache():
    """It is full after 200 messages."""
    rng = random.Random(3)
    cache = collections.deque(maxlen=200)
    while True:
        yield
        cache.append(b"c" * rng.randint(100 * KIB, 400 * KIB))


def bursts():
    """Requests stay for 20 messages. Ten times as many come in 30 messages of every 100."""
    rng = random.Random(4)
    in_flight = collections.deque(maxlen=20)
    for number in itertools.count():
        yield
        count = 10 if number % 100 >= 70 else 1
        in_flight.append([b"r" * rng.randint(50 * KIB, 400 * KIB) for _ in range(count)])


def buffer_touched_slowly():
    """RSS climbs as one block of the heap's is filled. Nothing outside grows."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    buffer = libc.malloc(400 * 256 * KIB)
    for number in range(401):
        yield
        ctypes.memset(buffer + number * 256 * KIB, 1, 256 * KIB)


def one_large_message():
    for number in itertools.count():
        yield
        len([b"m" * MIB for _ in range(200 if number < 5 else 0)])
