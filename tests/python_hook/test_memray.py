"""memray rewrites every library's calls to malloc and mmap, and may wrap CPython's allocators."""

import pytest

from tests.python_hook.pymem import FREE_THREADED
from tests.support.processes import Mode, observe

# The threads make the heap grow, so that it maps memory while memray watches.
TRACK = """
    import ctypes, threading, memray
    from tests.python_hook.pymem import bind, churn
    strdup = bind(ctypes.CDLL(None), "strdup", ctypes.c_void_p, ctypes.c_char_p)
    text = b"x" * (7 * MIB)
    free = bind(ctypes.CDLL(None), "free", None, ctypes.c_void_p)
    def make_object(): return bytearray(5 * MIB)
    def make_block(): return strdup(text)
    def work():
        with epochalloc.epoch():
            blocks = [bytes(size) for size in (100, 3000, 70_000, 30 * MIB) for _ in range(20)]
    older = bytes(MIB)
    with memray.Tracker({path!r}, **{options!r}):
        epochalloc.install()
        kept, block = make_object(), make_block()
        del older
        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    domain = domain_of(block)
    free(block)
    del kept
    hooks = epochalloc.install()
    churn()
    leaked = {{}}
    for record in memray.FileReader({path!r}).get_leaked_allocation_records():
        function = next(iter(record.stack_trace()), ["(no frame)"])[0]
        leaked[function] = leaked.get(function, 0) + record.size
    leaked = {{function: size // MIB for function, size in leaked.items() if size >= MIB}}
    report(dict(leaked_mib=leaked, domain=domain, hooked=hooks.python_raw.active))
"""


def track(tmp_path, mode, env=None, **options):
    code = TRACK.format(path=str(tmp_path / "capture"), options=options)
    return observe(code, mode, env=env, timeout=60)


@pytest.mark.parametrize("mode", list(Mode), ids=lambda mode: mode.value)
@pytest.mark.parametrize("native_traces", [False, True])
def test_memray_sees_the_programs_blocks_and_none_of_the_heaps_own(tmp_path, mode, native_traces):
    seen = track(tmp_path, mode, trace_python_allocators=True, native_traces=native_traces)
    assert seen == {
        "leaked_mib": {"make_object": 5, "make_block": 7},
        "domain": "malloc" if mode is Mode.PRELOADED else None,
        "hooked": True,
    }


def test_by_default_memray_sees_malloc_alone(tmp_path, mode):
    leaked_mib = track(tmp_path, mode)["leaked_mib"]
    if FREE_THREADED:  # its objects stay with mimalloc, which maps a gigabyte at a time
        assert leaked_mib.pop("work", 0) % 1024 == 0
    assert leaked_mib == {"make_block": 7}
