"""Scenarios: the memory that cycles hold is bounded, at a bounded cost."""

import asyncio
import collections
import ctypes
import gc
import time
import weakref
from gc import get_threshold

import epochalloc
from epochalloc import epoch
from tests.python_hook.pacer.support import (
    MIB,
    Cycle,
    assert_old_garbage_is_collected,
    in_thread,
    make_large_garbage,
    peak_mib,
    scenario,
    watch,
)


@scenario
def what_they_free_goes_back_in_the_same_step():
    with epoch():
        Cycle().payload = [b"x" * (MIB // 16 - 64) for _ in range(16 * 40)]
    stats = epochalloc.stats()
    assert 39 * MIB < stats.collected_bytes < 42 * MIB
    assert stats.purged_bytes > 36 * MIB


@scenario
def bytes_in_any_domain_make_them_due():
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    gc.set_threshold(50_000, 50, 100)
    started = watch()
    for _ in range(300):
        with epoch():
            weakref.finalize(Cycle(), libc.free, libc.malloc(2 * MIB))
    assert peak_mib() < 40
    assert 2 not in started


@scenario
def cycles_that_grow_old_are_found():
    recent = collections.deque(maxlen=20)
    for _ in range(700):
        with epoch():
            recent.append(Cycle(MIB))
            time.sleep(0.001)
    assert peak_mib() < 300


@scenario
def a_true_leak_is_searched_ever_more_rarely():
    kept, started = [], watch()
    for _ in range(2000):
        with epoch():
            kept.append(bytes(MIB))
    assert started.count(2) <= 7
    assert 0 < len(started) < 100


@scenario
def an_endless_epoch_is_bounded_in_bytes():
    gc.set_threshold(50_000)
    make_large_garbage()
    assert peak_mib() < 100
    assert epochalloc.stats().collected_bytes > 1900 * MIB


@scenario
def so_is_one_on_another_thread():
    gc.set_threshold(50_000)
    in_thread(make_large_garbage)
    assert peak_mib() < 100


@scenario
def so_is_one_whose_cycles_grow_old():
    recent = collections.deque(maxlen=100)
    with epoch():
        for _ in range(3000):
            recent.append(Cycle(MIB))
            time.sleep(0.0003)
    assert peak_mib() < 1200


@scenario
def no_epoch_is_needed():
    gc.set_threshold(50_000)
    for _ in range(2000):
        Cycle(MIB)
    assert peak_mib() < 64


@scenario
def nor_where_each_cycle_is_larger_than_a_step():
    gc.set_threshold(50_000)
    for _ in range(100):
        cycle = Cycle(40 * MIB)
        Cycle()
        del cycle
    assert peak_mib() < 300


@scenario
def nor_for_old_cycles_while_the_main_thread_is_blocked():
    in_thread(assert_old_garbage_is_collected)


@scenario
def temporaries_bring_no_full_collection():
    old = [[] for _ in range(500_000)]
    gc.collect()
    started = watch()
    for _ in range(200):
        blocks = [[bytes(10 * MIB)] for _ in range(20)]
        del blocks
    assert 2 not in started
    del old


@scenario
def epochs_that_always_overlap_are_bounded():
    async def serve():
        for _ in range(200):
            with epoch():
                await asyncio.sleep(0)
                Cycle(MIB)

    async def main():
        await asyncio.gather(*(serve() for _ in range(8)))

    thresholds = get_threshold()
    asyncio.run(main())
    assert peak_mib() < 64
    assert get_threshold() == thresholds


@scenario
def a_finaliser_that_blocks_does_not_put_off_later_collections():
    class Slow(Cycle):
        def __del__(self):
            time.sleep(0.5)

    gc.set_threshold(50_000)
    with epoch():
        Slow(20 * MIB)
    for _ in range(100):
        with epoch():
            Cycle(MIB).lists = [[] for _ in range(300)]
    assert epochalloc.stats().longest_collection_nanoseconds >= 0.5e9
    assert peak_mib() < 64
