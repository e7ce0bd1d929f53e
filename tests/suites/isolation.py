"""Keeps the suites from the machine: run as root, CPython's sets the clock and the host name."""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1
ORDINARY_ID = 1000


def isolate():
    """Leaves later children no privilege, and no network but a loopback of their own.

    The process must have one thread. Returns False, with nothing changed, if it is not allowed.
    """
    ids = {"uid_map": os.geteuid(), "gid_map": os.getegid()}
    if ctypes.CDLL(None).unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
        return False
    Path("/proc/self/setgroups").write_text("deny")
    for name, outer in ids.items():
        Path("/proc/self", name).write_text(f"{outer or ORDINARY_ID} {outer} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    return True
