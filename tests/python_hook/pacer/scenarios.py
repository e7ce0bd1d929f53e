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
    failures = []
    threading.excepthook = failures.append
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()
    assert not failures, failures


def schedule_of(work):
    """At which of 30,000 steps, each of which makes a list, the interpreter collected what."""
    kept, own, others = [], [], []

    def note(phase, info):
        if phase == "start":
            others[:] = [epochalloc.stats().collections]
        elif others == [epochalloc.stats().collections]:
            own.append((len(kept), info["generation"]))

    gc.collect()
    gc.callbacks.append(note)
    for step in range(30_000):
        kept.append([])
        if step % 100 == 0:
            work()
    gc.callbacks.remove(note)
    return own


@scenario
def the_interpreters_own_collections_come_as_often_as_before():
    def make_garbage(size):
        with epoch():
            Cycle(size)

    gc.set_threshold(700, 3, 3)
    plain = schedule_of(lambda: make_garbage(0))
    assert epochalloc.stats().collections < 5
    paced = schedule_of(lambda: make_garbage(5 * MIB))
    assert epochalloc.stats().collections > 100
    for generation in range(3):
        counts = [sum(g >= generation for _, g in each) for each in (plain, paced)]
        assert counts[1] >= counts[0] > 0, (generation, counts)


@scenario
def what_survives_added_collections_keeps_its_generation():
    gc.set_threshold(50_000)
    survivors = []
    for generation in (2, 0, None):
        survivors.append(Cycle())
        if generation is not None:
            gc.collect(generation)
    watches = [weakref.ref(survivor) for survivor in survivors]
    # The list would have the collector move them to the end, and so make them younger.
    old, middle, young = survivors
    del survivors
    kept, started, counts = [], watch(), gc.get_count()
    while 2 not in started:
        with epoch():
            kept.append(bytes(MIB))
            time.sleep(0.005)
    assert set(started) == {0, 1, 2}
    assert gc.get_count()[1:] == counts[1:]
    del old, middle, young
    for generation in range(3):
        gc.collect(generation)
        assert [watched() is None for watched in watches][2 - generation]


@scenario
def the_program_sees_all_its_objects_during_one():
    class Looking(Cycle):
        def __del__(self):
            seen.append(any(each is middle for each in gc.get_objects()))

    seen, middle = [], Cycle()
    gc.collect(0)
    with epoch():
        Looking(9 * MIB)
    assert seen == [True]


@scenario
def an_open_epoch_holds_no_collection_back():
    with epoch():
        assert_collector_runs_by_itself()
        in_thread(assert_collector_runs_by_itself)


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


def make_old_garbage(count):
    """Each cycle is promoted to the oldest generation before it is dropped."""
    for _ in range(count):
        cycle = Cycle(MIB)
        gc.collect(1)
        del cycle
        time.sleep(0.005)


def assert_old_garbage_is_collected():
    """How soon depends on how long a full collection takes on this machine."""
    start_mib = live_mib()
    for made_mib in range(40, 4000, 40):
        make_old_garbage(40)
        if live_mib() - start_mib < made_mib - 30:
            return
    raise AssertionError(f"{live_mib()} MiB are live")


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
def a_high_last_threshold_forbids_full_collections():
    gc.set_threshold(700, 10, 10**9)
    started = watch()
    make_old_garbage(600)
    with epoch():
        pass
    assert live_mib() >= 600
    for _ in range(300):
        with epoch():
            Cycle(MIB)
    assert live_mib() < 700
    assert 2 not in started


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
def finalisers_run_on_the_programs_thread_and_outside_malloc():
    threads = set()

    class Noting(Cycle):
        def __del__(self):
            threads.add(threading.get_ident())

    libc = ctypes.CDLL(None)
    gc.set_threshold(50_000)
    gc.collect()
    Noting()
    libc.malloc(100 * MIB)  # with the GIL released
    time.sleep(0.3)
    for _ in range(3):
        Cycle()
    assert threads == {threading.get_ident()}


def private_mib():
    with open("/proc/self/smaps_rollup") as lines:
        return next(int(line.split()[1]) for line in lines if "Private_Dirty" in line) // 1024


def in_child(function):
    if (child := os.fork()) == 0:
        try:
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(0)
    os.waitpid(child, 0)


@scenario
def neither_side_of_a_fork_copies_the_objects_that_they_share():
    def grow():
        kept, before = [], private_mib()
        for _ in range(600):
            with epoch():
                kept.append(bytes(MIB))
                Cycle(MIB)
                time.sleep(0.002)
        assert private_mib() - before < 20
        assert live_mib() < 900

    # There are few objects for the collector, but one is on every page.
    table = [[str(10**11 + row + column) for column in range(60)] for row in range(30_000)]
    gc.collect()
    in_child(grow)
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.close(writer)
        os._exit(len(os.read(reader, 1)))
    grow()
    os.close(writer)
    os.waitpid(child, 0)
    del table


@scenario
def a_parent_whose_children_have_gone_gets_full_collections():
    table = [[] for _ in range(200_000)]
    gc.collect()
    in_child(int)
    assert_old_garbage_is_collected()
    del table


@scenario
def one_that_has_frozen_them_gets_full_collections():
    def serve():
        gc.freeze()
        assert_old_garbage_is_collected()

    table = [[] for _ in range(200_000)]
    in_child(serve)
    del table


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
def nor_one_whose_threshold_is_out_of_reach():
    never_collects(lambda: gc.set_threshold(2**31 - 1), inside=False)


@scenario
def the_program_may_collect_and_freeze():
    frozen = weakref.ref(Cycle())
    gc.freeze()
    added = epochalloc.stats().collections
    with epoch():
        garbage = weakref.ref(Cycle())
        assert gc.collect() > 0
        assert garbage() is None
    assert epochalloc.stats().collections == added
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
    gc.collect()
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
def it_stops_when_the_program_removes_its_callback():
    gc.set_threshold(50_000)
    gc.callbacks.clear()
    started = watch()
    for _ in range(200):
        with epoch():
            Cycle(MIB)
    assert len(started) <= 3
    gc.collect()
    assert live_mib() < 20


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
