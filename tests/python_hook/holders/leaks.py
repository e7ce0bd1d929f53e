"""Leaks of many kinds, made with the standard library alone. Prints each one's first holder."""

import array
import asyncio
import collections
import contextvars
import ctypes
import functools
import gc
import io
import json
import logging
import logging.handlers
import queue
import struct
import sys
import threading
import time
import types
import weakref

import epochalloc

COUNT = 30
SECRET = "hunter2"
KEPT = None
LEAKS = {}


def leak(function):
    LEAKS[function.__name__] = function
    return function


def slowly(count, per_sample):
    """A range that waits after each `per_sample` numbers.

    The sampler thins out above 500 samples a second, and might then miss a whole leak.
    """
    for number in range(count):
        if number % per_sample == 0:
            time.sleep(0.003)
        yield number


def payload():
    time.sleep(0.003)  # as above
    return SECRET.encode() * 60_000


def payloads():
    return [payload() for _ in range(COUNT)]


def first():
    return epochalloc.diagnose(holders=True).holders[0]


def keep(value):
    """Returns the first holder while `value` is a global, and nothing else refers to it."""
    global KEPT
    KEPT = value
    try:
        return first()
    finally:
        KEPT = None


class Box:
    def __init__(self, contents=None, following=None):
        self.contents = contents
        self.following = following


class Slotted:
    __slots__ = ("größe",)


class Registry:
    entries = None

    @functools.lru_cache  # noqa: B019
    def total(self):
        return 0


class Request:
    def __init__(self):
        self.body = payload()
        self.on_done = functools.partial(id, self)


@leak
def table():
    return keep({f"{SECRET}{number}": payload() for number in range(COUNT)})


@leak
def small_records():
    return keep([{"id": number, "name": str(number) * 9} for number in slowly(40_000, 500)])


@leak
def attribute():
    return keep(Box(collections.deque(map(Box, payloads()))))


@leak
def instance_dict():
    box = Box()
    vars(box)["extra"] = set(map(Box, payloads()))
    return keep(box)


@leak
def slot():
    slotted = Slotted()
    slotted.größe = collections.OrderedDict(enumerate(payloads()))
    return keep(slotted)


@leak
def class_attribute():
    Registry.entries = payloads()
    holder = first()
    Registry.entries = None
    return holder


@leak
def method_cache():
    for _ in range(COUNT):
        registry = Registry()
        registry.rows = payload()
        registry.total()
    holder = first()
    Registry.total.cache_clear()
    return holder


@leak
def closure():
    seen = payloads()
    return keep(lambda: seen)


@leak
def default_argument():
    return keep(lambda memo=payloads(): memo)  # noqa: B008


@leak
def linked_list():
    head = None
    for _ in slowly(25_000, 200):
        head = Box(bytes(1000), head)
    return keep(head)


@leak
def one_buffer():
    return keep(bytearray(25 << 20))


@leak
def stream():
    return keep(types.SimpleNamespace(log=io.BytesIO(bytes(25 << 20))))


@leak
def numbers():
    return keep([array.array("d", bytes(400_000)) for _ in slowly(COUNT, 1)])


@leak
def memory_views():
    return keep([memoryview(whole)[:4] for whole in payloads()])


@leak
def simple_queue():
    backlog = queue.SimpleQueue()
    for _ in range(COUNT):
        backlog.put(payload())
    return keep(backlog)


@leak
def generator():
    def batches():
        history = payloads()
        yield len(history)

    running = batches()
    next(running)
    return keep(running)


@leak
def log_buffer():
    def predict():
        batch = payload()
        raise ValueError(len(batch))

    logging.root.addHandler(logging.handlers.BufferingHandler(1000))
    for _ in range(COUNT):
        try:
            predict()
        except ValueError:
            logging.exception("failed")
    holder = first()
    logging.root.handlers.pop().flush()
    return holder


def in_thread(work):
    def run():
        result = work()
        filled.set()
        done.wait()
        del result

    filled, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=run)
    thread.start()
    filled.wait()
    holder = first()
    done.set()
    thread.join()
    return holder


@leak
def thread():
    return in_thread(payloads)


LOCAL = threading.local()


@leak
def thread_local():
    return in_thread(lambda: setattr(LOCAL, "sessions", payloads()))


@leak
def context_variable():
    variable = contextvars.ContextVar("trail")
    return in_thread(lambda: variable.set(payloads()) and None)


@leak
def task():
    async def consume():
        unacknowledged = payloads()
        await asyncio.sleep(100)
        return unacknowledged

    async def main():
        asyncio.ensure_future(consume())  # noqa: RUF006
        await asyncio.sleep(0)
        return first()

    return asyncio.run(main())


@leak
def loop_iterable():
    for _ in payloads():
        return first()
    return None


@leak
def weakly_named():
    owners = list(map(Box, payloads()))
    return keep(weakref.WeakValueDictionary(enumerate(owners)))


@leak
def frozen():
    boxes = list(map(Box, payloads()))
    gc.freeze()
    holder = keep(boxes)
    gc.unfreeze()
    return holder


@leak
def garbage():
    for _ in range(COUNT):
        Request()
    return first()


@leak
def frozen_garbage():
    for _ in range(COUNT):
        Request()
    gc.freeze()
    holder = first()
    gc.unfreeze()
    return holder


def lose_box(decoy):
    """Loses a reference to a box, and keeps what `decoy(box)` returns."""

    # In a frame that is still running, an old slot of the value stack could pass for the holder.
    def lose():
        lost = ctypes.py_object(Box(payloads()))
        ctypes.pythonapi.Py_IncRef(lost)
        return id(lost.value), decoy(lost.value)

    address, kept = lose()
    holder = keep(kept)
    ctypes.pythonapi.Py_DecRef(ctypes.c_void_p(address))
    return holder


@leak
def lost_reference():
    return lose_box(lambda box: None)


@leak
def uncounted_pointer():
    return lose_box(lambda box: (ctypes.c_void_p * 8)(id(box.contents)))


@leak
def address_in_file():
    def read_address(box):
        file = io.BufferedReader(io.BytesIO(struct.pack("P", id(box))))
        file.read(1)
        file.raw.truncate(0)
        return file

    return lose_box(read_address)


@leak
def open_files():
    return keep([io.BufferedReader(io.BytesIO(), 400_000) for _ in slowly(COUNT, 1)])


@leak
def lost_blocks():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    blocks = [libc.malloc(400_000) for _ in slowly(COUNT, 1)]
    holder = first()
    for block in blocks:
        libc.free(ctypes.c_void_p(block))
    return holder


if __name__ == "__main__":
    gc.disable()
    found = {}
    for name in sys.argv[1:] or LEAKS:
        found[name] = LEAKS[name]().as_dict()
        gc.collect()
    print(json.dumps(found))
