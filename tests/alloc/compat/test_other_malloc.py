"""Processes in which glibc, jemalloc, mimalloc or tcmalloc is loaded beside epochalloc."""

from pathlib import Path

import pytest

from tests.support.child import MIB
from tests.support.processes import ROOT, Mode, observe, preload_library, run, system_library

LIBRARIES = {
    "jemalloc": "libjemalloc.so.2",
    "mimalloc": "libmimalloc.so.2",
    "tcmalloc": "libtcmalloc_minimal.so.4",
}
# So that whatever is released, epochalloc asked for it.
NEVER_RELEASE = {
    "MALLOC_CONF": "dirty_decay_ms:-1",
    "MIMALLOC_DECOMMIT_DELAY": 3_600_000,
    "MIMALLOC_SEGMENT_DECOMMIT_DELAY": 3_600_000,
    "MIMALLOC_PURGE_DELAY": 3_600_000,
    "TCMALLOC_RELEASE_RATE": 0,
}
# mimalloc 2.0 releases only whole segments of 32 MiB, and two of them may stay in use.
CACHE, RELEASABLE = 160 * MIB, 80 * MIB
KEEPS_MALLOC = [("glibc", "late")] + [(n, how) for n in LIBRARIES for how in ("late", "first")]
ORDERS = [(name, how) for name in LIBRARIES for how in ("first", "second")]


@pytest.fixture(scope="module")
def environment_of():
    """Variables that load `name` "first" or "second", or alone for a "late" install."""
    ours = preload_library()

    def environment(name, how):
        other = system_library(LIBRARIES[name]) if name in LIBRARIES else None
        preload = {"late": other, "first": f"{other}:{ours}", "second": f"{ours}:{other}"}[how]
        return NEVER_RELEASE | {"LD_PRELOAD": preload}

    return environment


@pytest.fixture
def observe_beside(environment_of):
    def observe_there(code, name, how, **env):
        code = f"\n        from tests.alloc.compat.worker import *{code}"
        code = f"\n        CACHE, RELEASABLE = {CACHE}, {RELEASABLE}{code}"
        mode = Mode.LATE if how == "late" else Mode.PLAIN
        return observe(code, mode, env=environment_of(name, how) | env)

    return observe_there


@pytest.mark.parametrize(("name", "how"), [("glibc", "late"), *ORDERS])
def test_a_worker_keeps_its_objects_and_tensors_on_the_heap(observe_beside, name, how):
    code = """
        import pickle, torch
        message = pickle.dumps([torch.ones(MIB), [str(n) for n in range(200_000)]])
        before = epochalloc.stats().domains
        for _ in range(3):
            with epochalloc.epoch():
                tensor, tokens = pickle.loads(message)
        after = epochalloc.stats().domains
        report([
            [after[d].live_bytes - before[d].live_bytes for d in ("python", "torch")],
            [domain_of(tensor.data_ptr()), domain_of(malloc(100))],
            [tensor.sum().item(), tokens[-1]],
        ])
    """
    (python, torch), domains, values = observe_beside(code, name, how)
    assert python > 5 * MIB
    assert torch == pytest.approx(4 * MIB, rel=0.05)
    assert domains == ["torch", "malloc" if how == "second" else None]
    assert values == [MIB, "199999"]


@pytest.mark.parametrize(("name", "how"), KEEPS_MALLOC)
def test_the_ledger_follows_the_other_malloc_and_purge_reaches_it(observe_beside, name, how):
    code = """
        def stats_when(condition):
            return wait_until(lambda: condition(s := epochalloc.stats()) and s.as_dict())
        start = stats_when(lambda s: s.other_malloc_live_bytes)
        kept = fill(malloc, 32 * MIB, 32_768)
        leave_cached(CACHE)
        full = stats_when(lambda s: s.other_malloc_cached_bytes > 0.9 * CACHE)
        before = resident_bytes()
        purged = epochalloc.purge()
        returned = before - resident_bytes()
        stats_when(lambda s: s.other_malloc_cached_bytes < 1.2 * CACHE - returned)
        report([start, full, purged, returned])
    """
    start, full, purged, returned = observe_beside(code, name, how, EPOCHALLOC_IDLE="off")
    live = full["other_malloc_live_bytes"] - start["other_malloc_live_bytes"]
    assert live == pytest.approx(32 * MIB, rel=0.1)
    assert full["outside_bytes"] > live + 0.9 * CACHE
    assert full["live_bytes"] - start["live_bytes"] < MIB
    assert returned > RELEASABLE
    assert purged == pytest.approx(returned, rel=0.1)


@pytest.mark.parametrize("name", LIBRARIES)
def test_an_allocator_that_serves_nothing_is_not_counted(observe_beside, name):
    code = """
        kept = fill(malloc, 32 * MIB)
        report(epochalloc.stats().as_dict())
    """
    stats = observe_beside(code, name, "second")
    assert stats["other_malloc_live_bytes"] == stats["other_malloc_cached_bytes"] == 0
    assert stats["domains"]["malloc"]["live_bytes"] > 30 * MIB


@pytest.mark.parametrize(("name", "how"), KEEPS_MALLOC)
def test_the_end_of_an_epoch_purges_the_other_malloc(observe_beside, name, how):
    code = """
        before = resident_bytes()
        leave_cached(CACHE)
        cached = resident_bytes() - before
        def empty_epoch():
            with epochalloc.epoch():
                return resident_bytes() - before
        wait_until(lambda: cached - empty_epoch() > RELEASABLE)
        report(cached)
    """
    assert observe_beside(code, name, how, EPOCHALLOC_IDLE="off") > 0.9 * CACHE


@pytest.mark.parametrize("name", ["glibc", *LIBRARIES])
def test_idleness_purges_what_epochs_were_allowed_to_keep(observe_beside, name):
    code = """
        before = resident_bytes()
        leave_cached(CACHE)
        cached = resident_bytes() - before
        for _ in range(1000):
            with epochalloc.epoch():
                pass
        wait_until(lambda: before + cached - resident_bytes() > RELEASABLE)
        report(cached)
    """
    env = {"EPOCHALLOC_RETAIN": "1G", "EPOCHALLOC_IDLE": "100ms"}
    assert observe_beside(code, name, "late", **env) > 0.9 * CACHE


@pytest.mark.parametrize("name", ["glibc", *LIBRARIES])
def test_a_child_forked_while_another_thread_purges_can_go_on(observe_beside, name):
    code = """
        import os, signal, threading
        def purge_for_ever():
            while True:
                leave_cached(4 * MIB)
                epochalloc.purge(), epochalloc.stats()
        threading.Thread(target=purge_for_ever, daemon=True).start()
        statuses = []
        for _ in range(20):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                leave_cached(2 * MIB)
                epochalloc.purge()
                os._exit(0)
            statuses.append(os.waitpid(child, 0)[1])
        report(statuses)
        os._exit(0)
    """
    assert observe_beside(code, name, "late") == [0] * 20


def test_a_rollback_leaves_the_other_malloc_alone(observe_beside):
    code = """
        leave_cached(64 * MIB)
        before = resident_bytes()
        with epochalloc.epoch():
            purged = epochalloc.purge()
        report([purged, before - resident_bytes() < MIB])
    """
    assert observe_beside(code, "glibc", "late", EPOCHALLOC_DISABLE="1") == [0, True]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("other_malloc") / "every_function"
    source = Path(__file__).with_name("every_function.cpp")
    flags = ["-std=c++20", "-fno-builtin", "-fsized-deallocation", f"-I{ROOT}/alloc/include"]
    run("c++", *flags, source, "-o", path, "-ldl", "-pthread")
    return path


@pytest.mark.parametrize(("name", "how"), ORDERS)
def test_every_function_belongs_to_the_allocator_that_came_first(
    program, environment_of, name, how
):
    lines = run(program, env=environment_of(name, how)).stdout.splitlines()
    owners = dict(line.rsplit(": ", 1) for line in lines)
    assert len(owners) == 20
    assert owners == dict.fromkeys(owners, "other" if how == "first" else "epochalloc")
