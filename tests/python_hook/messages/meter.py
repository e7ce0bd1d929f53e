"""Messages of known cost. Each function runs in a process of its own, and reports what it saw."""

import asyncio
import ctypes
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import epochalloc
from tests.python_hook.messages.scattered import grow_while_freeing, old_objects
from tests.support.child import MIB, report

libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]


def report_costs(**more):
    report({label: cost.as_dict() for label, cost in epochalloc.costs().items()} | more)


def small_objects(mib, length=159):
    chain = None
    for _ in range(mib * MIB // 256):
        chain = (chain, b"x" * length)  # 64 and 192 bytes
    while chain:
        chain = chain[0]


def every_domain():
    import torch

    torch.ones(8)
    for _ in range(3):
        with epochalloc.epoch("large"):
            block = bytearray(50 * MIB)
            del block
        with epochalloc.epoch("small"):
            small_objects(20)
        with epochalloc.epoch("mixed"):
            tensor, block = torch.empty(30 * MIB, dtype=torch.uint8), libc.malloc(20 * MIB)
            text = "x" * (10 * MIB)
            libc.free(block)
            del tensor, text
        with epochalloc.epoch("one after another"):
            for size in (10, 30, 20):
                bytearray(size * MIB)
        with epochalloc.epoch("helpers"), ThreadPoolExecutor(2) as pool:
            assert len(list(pool.map(bytearray, [10 * MIB] * 4))) == 4
        with epochalloc.epoch("bare thread"):
            thread = threading.Thread(target=small_objects, args=[15])
            thread.start()
            thread.join()
        with epochalloc.epoch("outer"):
            block = bytearray(10 * MIB)
            with epochalloc.epoch("inner"):
                bytearray(25 * MIB)
            del block
        with epochalloc.epoch("nothing"):
            pass
    report_costs()


def growth_between_frees():
    old = old_objects()
    for number in range(20):
        with epochalloc.epoch(f"job {number}"):
            grow_while_freeing(old)
    report_costs()


def quantiles():
    sizes = list(range(1, 201))
    random.Random(1).shuffle(sizes)
    for size in sizes:
        with epochalloc.epoch("sized"):
            bytes(size * MIB)
    report_costs()


def worst_line():
    for size in (5, 80, 5, 5):
        with epochalloc.epoch("upload"):
            header = bytearray(2 * MIB)
            body = bytearray(size * MIB)
            del header, body
    report_costs()


def overlapping_threads():
    barrier = threading.Barrier(3)

    def serve(mib):
        for _ in range(5):
            with epochalloc.epoch(str(mib)):
                blocks = []
                for _ in range(4):
                    blocks += [bytearray(MIB // 256) for _ in range(mib * 64)]
                    barrier.wait()
                del blocks

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(serve, [4, 16, 48]))
    report_costs()


def overlapping_tasks():
    async def serve(mib):
        for _ in range(5):
            with epochalloc.epoch(str(mib)):
                blocks = []
                for _ in range(4):
                    blocks += [bytearray(MIB // 256) for _ in range(mib * 64)]
                    await asyncio.sleep(0)
                del blocks

    async def main():
        await asyncio.gather(*map(serve, [4, 16, 48]))

    asyncio.run(main())
    report_costs()
