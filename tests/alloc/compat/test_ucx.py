"""Long runs beside real UCX, which records each release of memory.

UCX 1.19 keeps every record. 1.22 merges them, and searches those that are left at each call. So a
run neither grows nor slows if UCX drops its records, or else if the releases stop.
"""

import json
import textwrap

import pytest

from tests.support.child import MIB
from tests.support.processes import Mode, preload_library, run_python
from tests.support.ucx import CURE, nixl_environment, ucx_environment

VERSIONS = ["1.19", "1.22"]
FLAT = MIB / 2
# The short ones fit in what is kept from the start, so only the long ones make that double.
SHORT, LONG = 36 << 10, 256 << 10

# Anonymous mappings that are not the heap's: it alone advises on huge pages.
RUN = """
    import epochalloc, os, re
    from tests.alloc.compat.worker import *
    from tests.support import ucx
    from tests.support.child import *

    def outside_heap():
        with open("/proc/self/smaps") as smaps:
            found = re.findall(r"^Anonymous: +(\\d+).*?^VmFlags:(.*?)$", smaps.read(), re.M | re.S)
        return sum(1024 * int(kib) for kib, flags in found if not re.search("nh|hg", flags))

    def serve(messages):
        before, calls = outside_heap(), epochalloc.stats().purge_calls
        for _ in range(messages):
            with epochalloc.epoch():
                scatter.handle()
            {after_each}
        return dict(growth=outside_heap() - before, calls=epochalloc.stats().purge_calls - calls)

    scatter = Scatter(200, {size})
    serve(3)  # UCX arrives in a process that has been releasing for some time
    {load}
    serve(30)
    report(serve({messages}))
"""


def long_run(mode, env, load="ucx.start()", size=SHORT, messages=200, after_each=""):
    """The growth and the releases after a warm-up, and the warnings."""
    code = textwrap.dedent(RUN).format(**locals())
    # With huge pages the heap would pass over the scattered ranges, and take one long one.
    env = {"EPOCHALLOC_RETAIN": "0", "EPOCHALLOC_HUGE_PAGES": "0"} | env
    result = run_python(code, mode, env=env)
    figures = json.loads(result.stdout.splitlines()[-1])
    warnings = [line for line in result.stderr.splitlines() if line.startswith("epochalloc:")]
    return figures["growth"], figures["calls"], warnings


def test_releases_grow_ucx_where_nothing_prevents_it():
    # UCX has read its settings by then, so the bound deceives epochalloc alone.
    load = f"ucx.start(); os.environ[{CURE!r}] = '1024'"
    growth, calls, _ = long_run(Mode.LATE, ucx_environment("1.19"), load)
    assert calls > 15_000
    assert growth > 100 * calls > 2 * FLAT


@pytest.mark.parametrize("version", VERSIONS)
def test_run_bounds_the_queue_and_releases_in_full(version):
    growth, calls, warnings = long_run(Mode.PRELOADED, ucx_environment(version))
    assert (warnings, calls > 15_000) == ([], True)
    assert growth < FLAT


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("hooks", ["bistro", "reloc"])
@pytest.mark.parametrize("preloaded", [False, True], ids=["late", "ld_preload"])
def test_an_unbounded_queue_gets_one_warning_and_the_releases_stop(version, hooks, preloaded):
    env = ucx_environment(version) | {"UCX_MEM_MMAP_HOOK_MODE": hooks}
    env["LD_PRELOAD"] = preload_library() if preloaded else None
    growth, calls, warnings = long_run(Mode.PLAIN if preloaded else Mode.LATE, env, size=LONG)
    assert len(warnings) == 1
    assert f"{CURE}=1024" in warnings[0]
    assert calls < 200
    assert growth < FLAT


@pytest.mark.parametrize("size", [SHORT, LONG])
def test_purging_after_every_message_is_sparing_too(size):
    env = ucx_environment("1.19")
    growth, calls, _ = long_run(Mode.LATE, env, size=size, after_each="epochalloc.purge()")
    assert calls < 200
    assert growth < FLAT


def test_a_forked_child_has_nobody_to_keep_the_bound_and_so_is_sparing():
    load = "ucx.start(); continue_in_child()"
    growth, calls, warnings = long_run(Mode.PRELOADED, ucx_environment("1.19"), load)
    assert (warnings, calls < 200) == ([], True)
    assert growth < FLAT


@pytest.mark.parametrize(
    ("env", "load"),
    [
        ({}, "pass"),
        ({}, f"os.environ[{CURE!r}] = '1024'; ucx.start()"),
        ({CURE: "1024"}, "continue_in_child(); ucx.start()"),
        ({"UCX_MEM_MMAP_HOOK_MODE": "none"}, "ucx.start()"),
        ({"UCX_MEM_EVENTS": "n"}, "ucx.start()"),
    ],
)
def test_there_is_no_false_alarm(env, load):
    _, calls, warnings = long_run(Mode.LATE, ucx_environment("1.19") | env, load, messages=10)
    assert (warnings, calls > 750) == ([], True)


def test_the_users_own_bound_is_kept_even_if_it_is_none():
    _, _, warnings = long_run(Mode.PRELOADED, ucx_environment("1.19") | {CURE: "inf"}, messages=1)
    assert len(warnings) == 1


def test_a_limit_outranks_sparing():
    env = ucx_environment("1.19") | {"EPOCHALLOC_LIMIT": "1M"}
    _, calls, _ = long_run(Mode.LATE, env, size=LONG, messages=10)
    assert calls > 750


# Only the first of these releases sets a bound, through UCX's API.
@pytest.mark.parametrize(("version", "is_bounded"), [("1.0.1", True), ("1.5.2", False)])
def test_nixl_gets_the_warning_only_if_it_sets_no_bound(version, is_bounded):
    load = "agent = ucx.start_nixl()"
    _, calls, warnings = long_run(Mode.LATE, nixl_environment(version), load, LONG, messages=30)
    assert (len(warnings), calls > 2250) == (not is_bounded, is_bounded)
