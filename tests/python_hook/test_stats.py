"""stats() and purge() as Python sees them, and the one ledger of a process."""

import json
import pickle
from pathlib import Path

import pytest

import epochalloc
from tests.support.child import MIB
from tests.support.processes import ROOT, Mode, observe, preload_library, run, run_python


def test_stats_are_frozen():
    stats = epochalloc.stats()
    with pytest.raises(AttributeError, match="frozen"):
        stats.live_bytes = 1
    with pytest.raises(AttributeError, match="frozen"):
        del stats.domains["python"].live_bytes
    with pytest.raises(TypeError):
        stats.domains["python"] = None


def test_stats_have_the_declared_fields_and_travel_as_json_or_pickle():
    stats = epochalloc.stats()
    plain = json.loads(json.dumps(stats.as_dict()))
    assert set(plain) == set(epochalloc.Stats.__annotations__)
    assert set(plain["domains"]) == {"python", "torch", "malloc"}
    assert plain["domains"]["torch"] == {"live_bytes": stats.domains["torch"].live_bytes}
    assert pickle.loads(pickle.dumps(stats)) == stats
    assert repr(stats).startswith(f"Stats(live_bytes={stats.live_bytes}, ")


def test_the_ledger_adds_up_and_follows_known_allocations(mode):
    code = """
        from tests.python_hook.pymem import Family, HOOKED
        family = Family(HOOKED[-1])
        before = epochalloc.stats()
        blocks = [family.malloc(size) for size in [256] * 4096 + [MIB] * 30]
        during = epochalloc.stats()
        while blocks:
            family.free(blocks.pop())
        report([s.as_dict() for s in (before, during, epochalloc.stats())])
    """
    before, during, after = ledgers = observe(code, mode)
    for ledger in ledgers:
        parts = ("live_bytes", "cached_bytes", "fragmented_bytes", "metadata_bytes")
        assert ledger["resident_bytes"] == sum(ledger[part] for part in parts)
        assert ledger["live_bytes"] == sum(d["live_bytes"] for d in ledger["domains"].values())
    start = before["domains"]["python"]["live_bytes"]
    assert during["domains"]["python"]["live_bytes"] - start == pytest.approx(31 * MIB, rel=0.02)
    assert after["domains"]["python"]["live_bytes"] - start < MIB / 8


def test_purge_returns_what_the_kernel_gets_back(mode):
    code = """
        from tests.python_hook.pymem import cache_memory
        epochalloc.purge()
        cache_memory(64 * MIB)
        before = resident_bytes()
        report([epochalloc.purge(), before - resident_bytes(), epochalloc.stats().cached_bytes])
    """
    env = {"EPOCHALLOC_RETAIN": "1G", "EPOCHALLOC_IDLE": "600s"}
    purged, returned, cached = observe(code, mode, env=env)
    assert purged >= 64 * MIB
    assert returned == pytest.approx(purged, rel=0.05)
    assert cached < MIB


def test_preloaded_linked_and_imported_is_one_heap(tmp_path):
    # The library links a copy of the core from another folder, as a system installation would be.
    core = tmp_path / "libepochalloc.so.1"
    core.write_bytes(Path(preload_library()).with_name(core.name).read_bytes())
    linked = tmp_path / "liblinked.so"
    source = Path(__file__).with_name("linked_library.c")
    flags = ["-shared", "-fPIC", f"-I{ROOT}/alloc/include", f"-Wl,-rpath,{tmp_path}"]
    run("cc", *flags, source, core, "-o", linked)
    code = f"""
        import ctypes
        linked = ctypes.CDLL({str(linked)!r})
        linked.live_bytes.restype = linked.allocate_in_epoch.restype = ctypes.c_uint64
        before = epochalloc.stats()
        block = linked.allocate_in_epoch(32 * MIB)
        during = epochalloc.stats()
        gap = linked.live_bytes() - during.live_bytes
        ctypes.CDLL(None).free(ctypes.c_void_p(block))
        with open("/proc/self/maps") as maps:
            files = {{line.split("/")[-1].strip() for line in maps if "/libepochalloc" in line}}
        report(dict(
            files=sorted(files),
            grown=round((during.live_bytes - before.live_bytes) / MIB),
            left=round((epochalloc.stats().live_bytes - before.live_bytes) / MIB),
            gap=round(gap / MIB),
            epochs=during.epochs_ended - before.epochs_ended,
        ))
    """
    assert observe(code, Mode.PRELOADED) == {
        "files": ["libepochalloc_preload.so"],
        "grown": 32,
        "left": 0,
        "gap": 0,
        "epochs": 1,
    }


def test_importing_loads_next_to_nothing():
    code = """
        import sys
        before = set(sys.modules)
        import epochalloc
        epochalloc.install(), epochalloc.stats().as_dict()
        print(*(name for name in set(sys.modules) - before if "epochalloc" not in name))
    """
    assert set(run_python(code).stdout.split()) <= {"__future__", "_types", "gc", "types"}
