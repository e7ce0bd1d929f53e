"""Faults of the snapshot directory, for a worker in a mount namespace of its own.

Permissions do not bind root, so the directory is a small file system that really fills up.
"""

import contextlib
import ctypes
import errno
import os
import resource
from pathlib import Path

import epochalloc
from epochalloc._reader.workers import read_snapshot_file

_READ_ONLY, _REMOUNT = 1, 32
VOLUME = Path(os.environ["EPOCHALLOC_SNAPSHOT_DIR"]).parent
DIRECTORY = VOLUME / "snapshots"
_ballast = []


def _mount(flags):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(b"tmpfs", bytes(VOLUME), b"tmpfs", ctypes.c_ulong(flags), b"size=1m"):
        raise OSError(ctypes.get_errno(), "cannot mount a tmpfs")


def mount():
    _mount(0)
    DIRECTORY.mkdir()


def publish(times=1):
    """Ends an epoch and publishes, and returns the count of epochs."""
    for _ in range(times):
        with epochalloc.epoch():
            pass
        epochalloc._native.take_snapshot()
        # A process that has grown this much gets its file at once.
        if not _ballast:
            _ballast.append(b"b" * (80 << 20))
    return epochalloc.stats().epochs_ended


def epochs_in_files():
    """Raises if any file is not a whole snapshot."""
    files = [path for path in VOLUME.rglob("*.snapshot") if path.is_file()]
    return [read_snapshot_file(str(path)).stats.epochs_ended for path in files]


@contextlib.contextmanager
def full(spare_bytes=0):
    with open(VOLUME / "filler", "wb", buffering=0) as filler:
        try:
            while True:
                filler.write(bytes(4096))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        filler.truncate(filler.tell() - spare_bytes)
    yield
    (VOLUME / "filler").unlink()


def nearly_full():
    """There is room for a part of a snapshot."""
    return full(spare_bytes=64 << 10)


@contextlib.contextmanager
def read_only():
    _mount(_REMOUNT | _READ_ONLY)
    yield
    _mount(_REMOUNT)


@contextlib.contextmanager
def vanished():
    for path in DIRECTORY.iterdir():
        path.unlink()
    DIRECTORY.rmdir()
    yield
    DIRECTORY.mkdir()


@contextlib.contextmanager
def out_of_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
