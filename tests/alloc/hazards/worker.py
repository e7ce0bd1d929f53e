"""For code that runs inside the processes of these tests: libc's calls, and a way to fork."""

import ctypes
import json
import mmap
import os
import traceback
from ctypes import c_int, c_size_t, c_void_p

_libc = ctypes.CDLL(None)


def _function(name, result, *arguments):
    return ctypes.CFUNCTYPE(result, *arguments)((name, _libc))


malloc = _function("malloc", c_void_p, c_size_t)
realloc = _function("realloc", c_void_p, c_void_p, c_size_t)
free = _function("free", None, c_void_p)
mlock = _function("mlock", c_int, c_void_p, c_size_t)
munlockall = _function("munlockall", c_int)
_mincore = _function("mincore", c_int, c_void_p, c_size_t, c_void_p)


def written(size):
    """A new block, all of it resident."""
    return ctypes.memset(malloc(size), 1, size)


def pages_of(address, size):
    return range(address // mmap.PAGESIZE, (address + size - 1) // mmap.PAGESIZE + 1)


def is_resident(page):
    """False also if the page is no longer mapped."""
    flags = ctypes.c_ubyte()
    return _mincore(page * mmap.PAGESIZE, 1, ctypes.byref(flags)) == 0 and flags.value & 1 == 1


def in_child(function):
    """What `function` returns in a forked child."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, json.dumps(function()).encode())
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    assert os.waitpid(child, 0)[1] == 0
    return json.loads(text)
