"""Where a hook would be unsafe or unwanted, it stays off, says why, and the program runs on."""

import pytest

from tests.python_hook.pymem import FREE_THREADED
from tests.support.processes import ROOT, observe, preload_library

SURVEY = """
    from tests.python_hook.pymem import Family, churn
    hooks = epochalloc.install()
    churn()
    report(hooks.as_dict() | {"raw_domain": domain_of(Family("PyMem_Raw").malloc(8))})
"""
ALLOCATORS = ["mimalloc", "debug"] if FREE_THREADED else ["malloc", "pymalloc", "debug", "default"]


@pytest.mark.parametrize("name", ALLOCATORS)
def test_pythonmalloc_is_respected(mode, name):
    seen = observe(SURVEY, mode, env={"PYTHONMALLOC": name})
    for hook in ("python", "python_raw"):
        assert not seen[hook]["active"]
        assert f"PYTHONMALLOC='{name}'" in seen[hook]["reason"]
    assert seen["raw_domain"] != "python"
    assert seen["python_arena"]["active"]


def test_pythonmalloc_that_python_ignores_is_ignored(mode):
    seen = observe(SURVEY, mode, flags=["-E"], env={"PYTHONMALLOC": "debug"}, cwd=ROOT)
    assert seen["python_raw"]["active"]
    assert seen["raw_domain"] == "python"


def test_development_mode_is_respected(mode):
    seen = observe(SURVEY, mode, flags=["-X", "dev"])
    assert "-X dev" in seen["python"]["reason"]
    assert "-X dev" in seen["python_raw"]["reason"]
    assert seen["raw_domain"] != "python"


def test_the_arena_hook_serves_pymalloc_where_it_stays_and_then_bars_the_object_hooks(mode):
    code = """
        import os
        from tests.python_hook.pymem import churn
        before = epochalloc.stats().domains["python"].live_bytes
        objects = [n + 0.5 for n in range(1_000_000)]
        grown = epochalloc.stats().domains["python"].live_bytes - before
        del os.environ["PYTHONMALLOC"]
        hook = epochalloc.install().python
        del objects
        churn()
        report([grown > 16 * MIB, hook.reason])
    """
    served, reason = observe(code, mode, env={"PYTHONMALLOC": "default"})
    assert served != FREE_THREADED
    assert ("free-threaded" if FREE_THREADED else "pymalloc already") in reason


def test_installation_waits_for_tracemalloc_to_stop():
    during, after = observe("""
        import tracemalloc
        from tests.python_hook.pymem import churn
        tracemalloc.start()
        during = epochalloc.install()
        kept = [str(n) for n in range(100_000)]
        tracemalloc.stop()
        after = epochalloc.install()
        del kept
        churn()
        report([during.as_dict(), after.as_dict()])
    """)
    for hook in ("python", "python_raw", "python_arena"):
        assert during[hook] == {"active": False, "reason": "tracemalloc is tracing"}
    assert after["python"]["active"] != FREE_THREADED
    assert after["python_raw"]["active"]


def test_hooks_are_not_set_over_a_wrapper():
    hooks = observe(
        """
        import os
        del os.environ["PYTHONMALLOC"]
        report(epochalloc.install().as_dict())
        """,
        env={"PYTHONMALLOC": "debug"},
    )
    assert "a debug hook" in hooks["python_raw"]["reason"]
    assert not hooks["python"]["active"]


def test_tracemalloc_works_on_top_of_the_hooks(mode):
    code = """
        import tracemalloc
        from tests.python_hook.pymem import churn
        before = epochalloc.install()
        tracemalloc.start()
        during = epochalloc.install()
        block = bytearray(5 * MIB)
        traced = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        del block
        churn()
        after = epochalloc.install()
        report([traced // MIB, before.python_raw == during.python_raw, before == after])
    """
    assert observe(code, mode) == [5, True, True]


@pytest.mark.parametrize("preloaded", [False, True])
def test_disable_leaves_every_hook_off(preloaded):
    env = {"EPOCHALLOC_DISABLE": "1", "LD_PRELOAD": preload_library() if preloaded else None}
    seen = observe(SURVEY, env=env)
    assert seen.pop("raw_domain") is None
    assert all("EPOCHALLOC_DISABLE" in hook["reason"] for hook in seen.values())


def test_loading_the_preload_library_with_dlopen_sets_no_hook():
    code = f"""
        import ctypes
        from tests.python_hook.pymem import Family
        ctypes.CDLL({preload_library()!r})
        report(domain_of(Family("PyMem_Raw").malloc(8)))
    """
    assert observe(code) is None
