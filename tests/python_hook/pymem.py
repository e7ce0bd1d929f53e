"""CPython's allocator families through ctypes, for code inside a process under test."""

import ctypes
import sysconfig
from ctypes import c_size_t, c_void_p

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

# The families that epochalloc replaces on this build.
HOOKED = ["PyMem_Raw"] if FREE_THREADED else ["PyMem_Raw", "PyMem_", "PyObject_"]


def bind(library, name, result, *arguments):
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


class Family:
    def __init__(self, prefix, library=ctypes.pythonapi):
        self.malloc = bind(library, f"{prefix}Malloc", c_void_p, c_size_t)
        self.calloc = bind(library, f"{prefix}Calloc", c_void_p, c_size_t, c_size_t)
        self.realloc = bind(library, f"{prefix}Realloc", c_void_p, c_void_p, c_size_t)
        self.free = bind(library, f"{prefix}Free", None, c_void_p)


class ArenaAllocator(ctypes.Structure):
    _fields_ = (
        ("context", c_void_p),
        ("allocate", ctypes.PYFUNCTYPE(c_void_p, c_void_p, c_size_t)),
        ("free", ctypes.PYFUNCTYPE(None, c_void_p, c_void_p, c_size_t)),
    )


def arena_allocator():
    allocator = ArenaAllocator()
    ctypes.pythonapi.PyObject_GetArenaAllocator(ctypes.byref(allocator))
    return allocator


def churn():
    """Makes, grows and frees objects of many sizes, and checks that none was damaged."""
    rows = [[str(n) * (n % 300)] for n in range(30_000)]
    for row in rows:
        row.extend(range(20))
    assert all(row == [str(n) * (n % 300), *range(20)] for n, row in enumerate(rows))


def cache_memory(size):
    """Fills and frees `size` bytes, in blocks that the hooks serve on every build."""
    family, step = Family("PyMem_Raw"), 50_000
    for block in [ctypes.memset(family.malloc(step), 1, step) for _ in range(0, size, step)]:
        family.free(block)
