"""EPOCHALLOC_LIMIT in real processes. cgroup_test.cpp has the cgroups."""

import pytest

from tests.support.child import MIB
from tests.support.processes import observe

# Only the limit could release this cache.
KEEP = {"EPOCHALLOC_RETAIN": "1G", "EPOCHALLOC_IDLE": "600s"}
WARM = """
    from tests.alloc.compat.worker import *

    def message():
        with epochalloc.epoch():
            for block in fill(raw.malloc, 100 * MIB):
                raw.free(block)
        return epochalloc.stats().cached_bytes

    wait_until(lambda: message() > 90 * MIB)
"""
# Memory that the heap knows nothing of.
SQUEEZE = """
    import mmap
    other = mmap.mmap(-1, 200 * MIB, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
"""


@pytest.mark.parametrize(("text", "limit"), [("0.5G", 512 * MIB), (" Off", 0), ("0", 0)])
def test_stats_show_the_limit(text, limit):
    code = "report(epochalloc.stats().limit_bytes)"
    assert observe(code, env={"EPOCHALLOC_LIMIT": text}) == limit


def test_the_cache_gives_way_with_no_call_and_comes_back(mode):
    code = f"""{WARM}{SQUEEZE}
    # Pages count as cached until their whole batch has been released.
    wait_until(lambda: resident_bytes() < 260 * MIB and epochalloc.stats().cached_bytes < 55 * MIB)
    squeezed = epochalloc.stats().cached_bytes
    other.close()
    wait_until(lambda: message() > 90 * MIB)
    report(squeezed)
    """
    # It gives up what is over 85% of the limit, and no more.
    assert 20 * MIB < observe(code, mode, env=KEEP | {"EPOCHALLOC_LIMIT": "300M"}) < 55 * MIB


def test_epochs_keep_the_limit_where_there_is_no_idle_thread(mode):
    code = f"""{WARM}{SQUEEZE}
    def empty_epoch():
        with epochalloc.epoch():
            return resident_bytes()
    report(wait_until(lambda: empty_epoch() < 260 * MIB))
    """
    assert observe(code, mode, env=KEEP | {"EPOCHALLOC_LIMIT": "300M", "EPOCHALLOC_IDLE": "off"})


def test_use_above_the_limit_keeps_nothing_and_refuses_nothing(mode):
    code = """
        from tests.alloc.compat.worker import *
        for _ in range(5):
            with epochalloc.epoch():
                for block in fill(raw.malloc, 50 * MIB):
                    raw.free(block)
        report(epochalloc.stats().as_dict())
    """
    stats = observe(code, mode, env=KEEP | {"EPOCHALLOC_LIMIT": "1M"})
    assert stats["budget_bytes"] == 0
    assert stats["cached_bytes"] < MIB
    assert stats["peak_live_bytes"] > 45 * MIB
