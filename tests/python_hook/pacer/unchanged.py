"""Scenarios: the interpreter's collector and the program's use of it work as without the pacer."""

import ctypes
import gc
import sys
import threading
import time
import weakref
from gc import get_threshold

import epochalloc
from epochalloc import epoch
from tests.python_hook.pacer.support import (
    MIB,
    Cycle,
    in_thread,
    live_mib,
    make_large_garbage,
    make_old_garbage,
    scenario,
    watch,
)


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
