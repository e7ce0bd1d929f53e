"""The allocator of the running process, whichever it is.

As a program, prints its name, and for mimalloc a second line with its version.
"""

import ctypes
from collections.abc import Callable

_PROBE_BYTES = 1 << 20
_TCMALLOC_OWNED = 1
_process = ctypes.CDLL(None)


class _MallocInfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


def glibc_bytes() -> tuple[int, int]:
    """What glibc's own heap has in use, and what it holds free."""
    mallinfo2 = ctypes.CDLL("libc.so.6").mallinfo2
    mallinfo2.restype = _MallocInfo
    info = mallinfo2()
    return info.uordblks + info.hblkhd, info.fordblks


def _jemalloc_allocated() -> int:
    total, size = ctypes.c_uint64(), ctypes.c_size_t(8)
    if hasattr(_process, "mallctl"):
        _process.mallctl(b"thread.allocated", ctypes.byref(total), ctypes.byref(size), None, None)
    return total.value


def malloc_owner() -> str:
    """The allocator that claims a fresh block from malloc. Being loaded proves nothing."""
    _process.malloc.restype = ctypes.c_void_p
    glibc_before, jemalloc_before = glibc_bytes()[0], _jemalloc_allocated()
    block = ctypes.c_void_p(_process.malloc(ctypes.c_size_t(_PROBE_BYTES)))

    def ask(function: str) -> int | None:
        return getattr(_process, function)(block) if hasattr(_process, function) else None

    claims = {
        "glibc": glibc_bytes()[0] - glibc_before >= _PROBE_BYTES // 2,
        "jemalloc": _jemalloc_allocated() - jemalloc_before >= _PROBE_BYTES,
        "mimalloc": (ask("mi_is_in_heap_region") or 0) & 0xFF != 0,  # returns a C bool
        "tcmalloc": ask("MallocExtension_GetOwnership") == _TCMALLOC_OWNED,
        "epochalloc": ask("epochalloc_domain_of") == 0,
    }
    _process.free(block)
    return next((name for name, claimed in claims.items() if claimed), "an unknown allocator")


def _purge_jemalloc() -> None:
    for command in (b"thread.tcache.flush", b"arena.4096.purge"):  # 4096 means every arena
        _process.mallctl(command, None, None, None, None)


def find_purge() -> Callable[[], object]:
    """The fullest release of free memory that this process's allocator offers."""
    match malloc_owner():
        case "epochalloc":
            return _process.epochalloc_purge
        case "jemalloc":
            return _purge_jemalloc
        case "mimalloc":
            return lambda: _process.mi_collect(True)
        case "tcmalloc":
            return _process.MallocExtension_ReleaseFreeMemory
        case _:
            return lambda: _process.malloc_trim(None)


if __name__ == "__main__":
    print(owner := malloc_owner())
    if owner == "mimalloc":
        print(_process.mi_version())
