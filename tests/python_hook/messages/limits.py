"""Messages with limits. Each function runs in a process of its own, and asserts for itself."""

import asyncio
import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import epochalloc
from tests.python_hook.messages.scattered import grow_while_freeing, old_objects
from tests.support.child import MIB


def grow_in_small_objects(mib):
    chain = None
    for number in range(mib * MIB // 1024):
        chain = (chain, str(number).ljust(900))


def large_block():
    with pytest.raises(MemoryError), epochalloc.epoch("greedy", limit="50M"):
        bytearray(60 * MIB)
    with epochalloc.epoch("greedy", limit="50M"):
        bytearray(45 * MIB)
    cost = epochalloc.costs()["greedy"]
    assert (cost.count, cost.failed_count, cost.limit_bytes) == (2, 1, 50 * MIB)


def growing_buffer():
    @epochalloc.epoch("greedy", limit=50 * MIB)
    def fill(buffer):
        for _ in range(200):
            buffer += bytes(MIB)

    with pytest.raises(MemoryError):
        fill(buffer := bytearray())
    assert 40 * MIB < len(buffer) <= 50 * MIB


def small_objects():
    with pytest.raises(MemoryError), epochalloc.epoch("greedy", limit="50M"):
        grow_in_small_objects(200)
    assert epochalloc.costs()["greedy"].max_peak_bytes < 52 * MIB
    grow_in_small_objects(100)


def small_objects_between_frees():
    old = old_objects()
    for _ in range(20):
        with pytest.raises(MemoryError), epochalloc.epoch("greedy", limit="2M"):
            grow_while_freeing(old)
    assert epochalloc.costs()["greedy"].max_peak_bytes < 3 * MIB


def small_objects_in_a_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(small_objects).result()


def clean_up_can_allocate():
    with epochalloc.epoch("greedy", limit="50M"):
        kept = []
        with pytest.raises(MemoryError):
            kept.extend(bytearray(MIB) for _ in range(100))
        kept.append(bytearray(8 * MIB))
        grow_in_small_objects(8)
        with pytest.raises(MemoryError):
            bytearray(100 * MIB)


def other_threads_do_not_fail():
    is_full, is_done = threading.Event(), threading.Event()

    def modest():
        with epochalloc.epoch("modest", limit="50M"):
            kept = bytearray(20 * MIB)
            is_full.wait()
            grow_in_small_objects(10)
            kept += bytes(5 * MIB)
            is_done.set()

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(modest)
        with epochalloc.epoch("greedy", limit="200M"):
            kept = bytearray(190 * MIB)
            with pytest.raises(MemoryError):
                bytearray(len(kept))
            is_full.set()
            is_done.wait(60)
        other.result()


def other_tasks_do_not_fail():
    async def serve(label, steps_kib):
        kept = []
        with epochalloc.epoch(label, limit="30M"):
            for _ in range(400):
                kept += [bytes(1000 + len(label)) for _ in range(steps_kib)]
                await asyncio.sleep(0)

    async def main():
        tasks = serve("modest", 20), serve("greedy", 500), serve("modest", 40)
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert [type(each) for each in asyncio.run(main())] == [type(None), MemoryError, type(None)]


def fails_only_once_in_a_thread():
    text = json.dumps([{"a": [1, 2, "xyz"]}] * 500_000)

    def serve():
        with epochalloc.epoch("greedy", limit="50M"):
            try:
                json.loads(text)
            except MemoryError:
                return [str(number) for number in range(1000)][-1]

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(serve).result() == "999"


def rust_would_abort():
    import pydantic

    adapter, rows = pydantic.TypeAdapter(list[str]), ["x" * 1000] * 100_000

    def serve():
        kept = adapter.dump_json(rows)
        return [kept, str(len(kept))]

    with pytest.raises(BaseException) as raised, epochalloc.epoch("greedy", limit="50M"):  # noqa: PT011
        serve()
    assert raised.typename in ("MemoryError", "PanicException")


def array():
    import numpy

    with pytest.raises(MemoryError, match="Unable to"), epochalloc.epoch("greedy", limit="50M"):
        numpy.ones(10**9)


def another_message_frees_its_blocks():
    chunks = queue.Queue(2)

    @epochalloc.epoch("consumer")
    def consume():
        while chunks.get():
            pass

    with ThreadPoolExecutor(1) as pool:
        pool.submit(consume)
        try:
            with epochalloc.epoch("producer", limit="50M"):
                for _ in range(300):
                    chunks.put(bytes(MIB))
        finally:
            chunks.put(None)


def a_task_that_it_starts_has_its_own_epoch():
    @epochalloc.epoch("background")
    async def background():
        bytearray(80 * MIB)

    @epochalloc.epoch("request", limit="50M")
    async def request():
        await asyncio.create_task(background())

    asyncio.run(request())


def nested():
    with (
        pytest.raises(MemoryError),
        epochalloc.epoch("greedy", limit="50M"),
        epochalloc.epoch("step"),
    ):
        bytearray(60 * MIB)


def tensor():
    import torch

    with (
        pytest.raises(RuntimeError, match="can't allocate"),
        epochalloc.epoch("greedy", limit="50M"),
    ):
        torch.empty(60 * MIB, dtype=torch.uint8)
    assert torch.ones(60 * MIB, dtype=torch.uint8)[-1] == 1


def from_the_setting():
    """With EPOCHALLOC_MESSAGE_LIMIT at 50M, or at auto with that much room."""
    with pytest.raises(MemoryError), epochalloc.epoch("greedy"):
        bytearray(400 * MIB)
    with epochalloc.epoch("modest"):
        bytearray(20 * MIB)
    with epochalloc.epoch("exempt", limit="off"):
        bytes(400 * MIB)
    bytes(400 * MIB)
