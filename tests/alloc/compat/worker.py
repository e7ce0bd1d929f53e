"""Messages for code inside a process under test."""

import ctypes
import os
from ctypes import c_size_t, c_void_p

from tests.python_hook.pymem import Family, bind

# These keep the GIL, so that no thread is inside malloc when another forks.
_libc = ctypes.PyDLL(None)
malloc = bind(_libc, "malloc", c_void_p, c_size_t)
free = bind(_libc, "free", None, c_void_p)
# The family that epochalloc serves in every mode, and on every build.
raw = Family("PyMem_Raw")


def fill(allocate, total, step=50_000):
    """Blocks of `total` bytes in all, and resident."""
    return [ctypes.memset(allocate(step), 1, step) for _ in range(total // step)]


def leave_cached(total):
    """Frees `total` bytes of malloc's below one survivor, which keeps glibc from trimming."""
    for block in sorted(fill(malloc, total))[:-1]:
        free(block)


class Scatter:
    """Messages that each free `count` ranges which cannot merge, so each is a release."""

    def __init__(self, count, size):
        self.count, self.size = count, size
        # Until one large block has been freed, each would have a mapping of its own.
        raw.free(raw.malloc(size))
        blocks = [raw.malloc(size) for _ in range(2 * count)]
        for block in blocks[::2]:
            raw.free(block)

    def handle(self):
        blocks = [ctypes.memset(raw.malloc(self.size), 1, 1) for _ in range(self.count)]
        for block in blocks:
            raw.free(block)


def continue_in_child():
    if child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
