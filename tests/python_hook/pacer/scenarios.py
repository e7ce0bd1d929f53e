"""What a program sees of the pacer. Run as a script, on any version, with a scenario's name."""

import asyncio
import collections
import ctypes
import gc
import os
import sys
import threading
import time
import weakref
from gc import get_threshold

import epochalloc
from epochalloc import epoch

MIB = 1 << 20
SCENARIOS = {}
SETTINGS = {
    # With these a release has no deadline, which a busy machine could make it miss.
    "what_they_free_goes_back_in_the_same_step": {"EPOCHALLOC_RETAIN": 0, "EPOCHALLOC_IDLE": "off"},
}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


class Cycle:
    def __init__(self, size=0):
        self.me, self.payload = self, bytes(size)


def watch():
    """A list that gains the generation of each collection from now on."""
    started = []
    gc.callbacks.append(lambda phase, info: phase == "start" and started.append(info["generation"]))
    return started


def live_mib():
    return epochalloc.stats().live_bytes // MIB


def peak_mib():
    return epochalloc.stats().peak_live_bytes // MIB


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


@scenario
def collections_wait_for_the_end_of_a_message():
    with epoch():
        pass
    started = watch()
    for _ in range(20):
        with epoch():
            started.clear()
            first = weakref.ref(Cycle())
            for _ in range(20_000):
                Cycle()
            assert not started
            assert first() is not None
        assert first() is None
    stats = epochalloc.stats()
    assert stats.collections >= 20
    assert 0 < stats.longest_collection_nanoseconds < stats.collection_nanoseconds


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
    assert 0 < len(started) < 60


def make_the_next_collection_dear():
    """It takes half a minute's share of the time, however fast the machine is."""
    end = time.thread_time() + 0.3

    def spin(*_):
        while time.thread_time() < end:
            pass

    gc.collect()
    gc.callbacks.append(spin)


def leak_objects():
    gc.set_threshold(700)
    make_the_next_collection_dear()
    kept, most_waiting = [], 0
    for _ in range(100):
        with epoch():
            most_waiting = max(most_waiting, gc.get_count()[0])
            kept += [[kept] * 10 for _ in range(5000)]
    assert most_waiting < 2000


@scenario
def what_it_cannot_afford_is_left_to_the_interpreter():
    leak_objects()
    assert 0 < epochalloc.stats().collections < 100


@scenario
def so_it_is_where_epochs_overlap():
    with epoch():
        leak_objects()


def make_large_garbage():
    with epoch():
        for _ in range(2000):
            Cycle(MIB)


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
def an_endless_epoch_is_bounded_in_objects():
    with epoch():
        for _ in range(3_000_000):
            cycle = []
            cycle.append(cycle)
        assert gc.get_count()[0] <= 1_000_000
    assert peak_mib() < 100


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


def never_collects(forbid, inside):
    if not inside:
        forbid()
    started = watch()
    with epoch():
        if inside:
            forbid()
        enabled, thresholds = gc.isenabled(), get_threshold()
        started.clear()
        for _ in range(200):
            Cycle(MIB)
    for _ in range(100):
        with epoch():
            Cycle(MIB)
            assert (gc.isenabled(), get_threshold()) == (enabled, thresholds)
    assert not started
    assert live_mib() >= 300
    assert gc.get_count()[0] < 20_000


@scenario
def a_disabled_collector_never_runs():
    never_collects(gc.disable, inside=False)


@scenario
def nor_one_disabled_inside_an_epoch():
    never_collects(gc.disable, inside=True)


@scenario
def nor_one_with_a_threshold_of_0():
    never_collects(lambda: gc.set_threshold(0), inside=False)


@scenario
def nor_one_given_that_inside_an_epoch():
    never_collects(lambda: gc.set_threshold(0), inside=True)


@scenario
def thresholds_are_the_programs():
    gc.set_threshold(123, 7)
    started = watch()
    with epoch():
        assert get_threshold()[:2] == gc.get_threshold()[:2] == (123, 7)
        assert gc.isenabled()
        gc.set_threshold(50, 9)
        started.clear()
        kept = [[] for _ in range(5000)]
        assert (get_threshold()[:2], started) == ((50, 9), [])
    assert get_threshold()[:2] == (50, 9)
    started.clear()
    kept += [Cycle() for _ in range(500)]
    assert len(started) >= 5
    for threshold in (1_000_000, 2**31 - 1, 700):
        with epoch():
            gc.set_threshold(threshold)
            assert get_threshold()[0] == threshold
        assert get_threshold()[0] == threshold


@scenario
def the_program_may_collect_and_freeze():
    frozen = weakref.ref(Cycle())
    gc.freeze()
    with epoch():
        garbage = weakref.ref(Cycle())
        assert gc.collect() > 0
        assert garbage() is None
    assert epochalloc.stats().collections == 0
    kept, started = [], watch()
    while 2 not in started:
        with epoch():
            kept.append(bytes(MIB))
            time.sleep(0.005)
    assert frozen() is not None


@scenario
def an_exception_passes_through_unharmed():
    finalised = []

    class Noisy(Cycle):
        def __del__(self):
            try:
                raise KeyError
            except KeyError:
                finalised.append(True)

    error = ValueError("mine")
    try:
        with epoch():
            Noisy(20 * MIB)
            raise error
    except ValueError as caught:
        passed = caught
    assert finalised
    assert passed is error
    assert passed.__context__ is None
    assert passed.__traceback__.tb_next is None


@scenario
def finalisers_may_use_the_epoch_that_is_ending():
    shared, finalised = epoch(), []

    class Marking(Cycle):
        def __del__(self):
            with shared:
                finalised.append(Cycle(20 * MIB).payload[0])

    def suspended():
        with epoch():
            yield

    for _ in range(5):
        with shared:
            Marking(20 * MIB).generator = generator = suspended()
            next(generator)
            del generator
    gc.collect()
    assert len(finalised) == 5
    assert_collector_runs_by_itself()


def assert_collector_runs_by_itself():
    first = weakref.ref(Cycle())
    for _ in range(20_000):
        Cycle()
    assert first() is None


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


@scenario
def an_epoch_that_is_dropped_lets_go():
    epoch().__enter__()
    assert_collector_runs_by_itself()


@scenario
def a_forked_child_is_not_held_by_a_lost_thread():
    begun, may_end = threading.Event(), threading.Event()

    def wait_in_epoch():
        with epoch():
            begun.set()
            may_end.wait()

    threading.Thread(target=wait_in_epoch).start()
    begun.wait()
    with epoch():
        child = os.fork()
    if child == 0:
        assert_collector_runs_by_itself()
        with epoch():
            garbage = weakref.ref(Cycle(20 * MIB))
        os._exit(garbage() is not None)
    may_end.set()
    assert os.waitpid(child, 0)[1] == 0


@scenario
def a_c_callers_epoch_runs_no_finaliser():
    class Handle(ctypes.Structure):
        _fields_ = (("opaque", ctypes.c_uint64 * 2),)

    library = ctypes.CDLL("libepochalloc.so.1")
    library.epochalloc_epoch_begin.restype = Handle
    gc.set_threshold(50_000)
    with epoch():
        pass
    handle = library.epochalloc_epoch_begin(0)
    garbage = weakref.ref(Cycle(100 * MIB))
    library.epochalloc_epoch_end(ctypes.byref(handle))
    assert garbage() is not None


@scenario
def it_goes_on_without_its_callback():
    with epoch():
        gc.callbacks.clear()
    for _ in range(200):
        with epoch():
            Cycle(MIB)
    make_large_garbage()
    assert peak_mib() < 100


@scenario
def a_process_may_exit_in_the_middle_of_messages():
    def churn():
        while True:
            make_large_garbage()

    for _ in range(3):
        threading.Thread(target=churn, daemon=True).start()
    while epochalloc.stats().collections < 10:
        pass
    sys.open_epoch = epoch()
    sys.open_epoch.__enter__()


if __name__ == "__main__":
    SCENARIOS[sys.argv[1]]()
