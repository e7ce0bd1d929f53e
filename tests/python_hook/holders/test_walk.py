"""What the walk measures, what it leaves alone, and where it gives up."""

import json
from pathlib import Path

import pytest

from tests.support.child import MIB
from tests.support.conda import VERSIONS, preloaded_python
from tests.support.processes import Mode, observe, run


def test_growth_goes_to_the_leak_and_not_to_a_larger_cache_that_shares_its_line():
    code = """
        import collections, time
        recent, history = collections.deque(maxlen=60), []
        def make():
            return bytes(MIB)
        for number in range(600):
            time.sleep(0.003)  # or samples would be too sparse
            with epochalloc.epoch():
                recent.append(make())
                if number % 15 == 0:
                    history.append(make())
        unasked = epochalloc.diagnose().holders
        report([unasked, epochalloc.diagnose(holders=True).as_dict()["holders"][:2]])
    """
    unasked, (leak, cache) = observe(code, Mode.PRELOADED)
    assert unasked == []
    assert leak["path"] == "__main__.history[...] -> bytes"
    assert 15 * MIB < leak["growth_bytes"] <= leak["live_bytes"] < 50 * MIB
    assert cache["path"] == "__main__.recent[...] -> bytes"
    assert cache["growth_bytes"] < 15 * MIB < 45 * MIB < cache["live_bytes"]


def test_a_native_buffer_taken_once_does_not_outrank_a_larger_container():
    code = """
        import ctypes, time
        table = [bytes(MIB) for _ in range(24)]
        for number in range(200):
            time.sleep(0.003)
            with epochalloc.epoch():
                if number == 120:
                    ctypes.CDLL(None).malloc(6 * MIB)
        report([holder.path for holder in epochalloc.diagnose(holders=True).holders[:2]])
    """
    assert observe(code, Mode.PRELOADED) == ["__main__.table[...] -> bytes", "held by native code"]


def test_it_runs_no_code_and_writes_to_no_object():
    code = """
        import gc, os, sys
        calls = []
        class Spy:
            def __getattribute__(self, name): calls.append(name)
            def __repr__(self): calls.append("repr")
            def __eq__(self, other): calls.append("eq")
            def __hash__(self): return calls.append("hash") or id(self)
            def __del__(self): calls.append("del")
        table = {Spy(): [bytes(100)] for _ in range(200_000)}
        gc.disable()
        doomed = Spy(); doomed.cycle = doomed; del doomed
        def private_bytes():
            with open("/proc/self/smaps_rollup") as lines:
                return 1024 * int(lines.read().partition("Private_Dirty:")[2].split()[0])
        epochalloc.diagnose(holders=True)
        del calls[:200_000]
        if os.fork() == 0:
            before = private_bytes()
            holder = epochalloc.diagnose(holders=True).holders[0]
            report([calls, private_bytes() - before, holder.path, holder.live_bytes])
            os._exit(0)
        os.wait()
        os._exit(0)
    """
    calls, copied_bytes, path, live_bytes = observe(code, Mode.PRELOADED)
    assert calls == []
    assert path.startswith("__main__.table")
    # A count that changed and changed back would still have copied its page.
    assert copied_bytes < live_bytes / 8


@pytest.mark.parametrize(
    ("env", "limit"),
    [({"EPOCHALLOC_HOLDERS_PAUSE": "1ms"}, "time"), ({"EPOCHALLOC_LIMIT": "32M"}, "memory")],
)
def test_it_gives_up_with_a_partial_answer(env, limit):
    code = """
        import gc; gc.disable()
        first = bytes(20 * MIB)
        many = [[] for _ in range(500_000)]
        report(epochalloc.diagnose(holders=True).as_dict())
    """
    diagnosis = observe(code, Mode.PRELOADED, env=env)
    assert f"partial: it gave up at its limit of {limit}" in diagnosis["holders_note"]
    paths = [holder["path"] for holder in diagnosis["holders"]]
    assert "held by native code" not in paths
    assert limit == "time" or "__main__.first -> bytes" in paths


@pytest.mark.parametrize("version", VERSIONS[-1:])
def test_it_is_safe_among_threads_that_are_tearing_objects_down(version, tmp_path):
    python, env = preloaded_python(version, tmp_path)
    paths = json.loads(run(python, Path(__file__).with_name("stress.py"), 12, env=env).stdout)
    assert any(path.endswith(".body -> bytes") for path in paths)


@pytest.mark.parametrize("harm", ["mprotect(page, 4096, 0)", "munmap(page, 4096)"])
def test_it_survives_blocks_that_cannot_be_read(harm):
    code = f"""
        import ctypes, os
        libc = ctypes.CDLL(None)
        libc.aligned_alloc.restype = ctypes.c_void_p
        kept, pages = [bytes(MIB) for _ in range(50)], []
        for size in [4096, 8192, 16384, 65536, 40 * MIB] * 3:
            kept += ctypes.c_void_p(libc.aligned_alloc(4096, size)), (ctypes.c_char * size)()
            for start in kept[-2].value, ctypes.addressof(kept[-1]):
                pages.append(ctypes.c_void_p(start + -start % 4096))
        for page in pages:
            assert libc.{harm} == 0
        report(epochalloc.diagnose(holders=True).holders[0].path)
        os._exit(0)
    """
    assert observe(code, Mode.PRELOADED, flags=["-u"]).startswith("__main__.kept")


# glibc unmaps a large stack when its thread ends, and gives a small one to the next thread.
@pytest.mark.parametrize("stack_mib", [1, 64])
def test_it_survives_threads_that_ended_by_pthread_exit(stack_mib):
    code = f"""
        import ctypes, os, threading, time
        threading.stack_size({stack_mib} * MIB)

        def leave(depth):
            list(map(leave, [depth - 1])) if depth else ctypes.CDLL(None).pthread_exit(None)

        for depth in range(20):
            thread = threading.Thread(target=leave, args=[depth * 7 % 20], daemon=True)
            thread.start()
            while os.path.exists(f"/proc/self/task/{{thread.native_id}}"):
                time.sleep(0.001)
        kept = [bytes(MIB) for _ in range(50)]
        report(epochalloc.diagnose(holders=True).holders[0].path)
        os._exit(0)
    """
    assert observe(code, Mode.PRELOADED, flags=["-u"]).startswith("__main__.kept")


def test_stale_pointers_do_not_lead_into_the_walks_own_lists():
    code = """
        import ctypes
        libc = ctypes.CDLL(None)
        libc.calloc.restype = ctypes.c_void_p
        for _ in range(60):
            libc.malloc(MIB)
        # Whatever the walk allocates is likely to take the place of one of these blocks.
        sizes = [size for size in range(512, 16384, 256) for _ in range(8)]
        stale = [ctypes.c_void_p(libc.calloc(1, size)) for size in sizes]
        for pointer in stale:
            libc.free(pointer)
        report(epochalloc.diagnose(holders=True).holders[0].path)
    """
    assert observe(code, Mode.PRELOADED) == "held by native code"


def test_it_says_why_there_was_no_walk():
    code = """
        try:
            epochalloc.diagnose(holders="yes")
        except TypeError as error:
            report([str(error), str(epochalloc.diagnose(holders=True))])
    """
    error, text = observe(code)
    assert error == "holders must be True or False, not str"
    assert "no walk: epochalloc's Python hooks are not installed" in text


def test_the_site_is_the_applications_frame_however_deep_a_library_goes(tmp_path):
    code = f"""
        def define(source, file):
            exec(compile(source, {str(tmp_path)!r} + file, "exec"), globals())
        for name in ("dive", "leap"):
            source = "def NAME(depth): return NAME(depth - 1) if depth else bytes(MIB)"
            define(source.replace("NAME", name), "/site-packages/" + name + ".py")
        define("def handle(work): return work(300)", "/app.py")
        kept = [handle(work) for work in [dive, leap] * 20]
        diagnosis = epochalloc.diagnose()
        report(diagnosis.sites[0].as_dict())
    """
    site = observe(code, Mode.PRELOADED)
    assert (site["file"], site["function"]) == (f"{tmp_path}/app.py", "handle")
    assert site["live_bytes"] > 30 * MIB
    assert site["stack"][0]["function"] in ("dive", "leap")
