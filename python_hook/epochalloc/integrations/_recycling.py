"""Retires a worker whose private memory is over EPOCHALLOC_RECYCLE, one sibling at a time."""

import contextlib
import fcntl
import os
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator

from epochalloc import _native
from epochalloc._printable import printable, size
from epochalloc._questions import diagnose
from epochalloc.integrations._open_epoch import OpenEpoch

_FILE_NAME = "epochalloc-recycling"
# The PID of the worker that is retiring, or 0, and the time before which no other may.
_TURN = struct.Struct("qd")
# If no replacement reports for work within this time, the next worker gets its turn anyway.
_LONGEST_TURN_SECONDS = 120
_GAP_SECONDS = 1
# Measuring takes at most one part in this many of a worker's time.
_TIME_DIVISOR = 50

_turn_file: int | None = None


def prepare_master() -> None:
    """Makes the file by which the workers, which inherit it, take turns."""
    global _turn_file
    if _turn_file is None and _native.recycle_bytes():
        _turn_file = os.memfd_create(_FILE_NAME)
        os.write(_turn_file, _TURN.pack(0, 0))


def start() -> "Recycler | None":
    """For a worker that is ready for its first message. None if it is never to be recycled."""
    if not (limit_bytes := _native.recycle_bytes()):
        return None
    if _turn_file is None or not _is_turn_file(_turn_file):
        _log("EPOCHALLOC_RECYCLE needs epochalloc in the master: start it with `epochalloc run --`")
        return None
    with _locked(_turn_file) as (retiring_pid, _):
        if retiring_pid and not os.path.exists(f"/proc/{retiring_pid}"):
            os.pwrite(_turn_file, _TURN.pack(0, time.monotonic() + _GAP_SECONDS), 0)
    if (private := _private_bytes(limit_bytes)) > limit_bytes:
        _log(
            f"process {os.getpid()} will not be recycled: it starts with {size(private)} of private"
            f" memory, which is already more than EPOCHALLOC_RECYCLE, {size(limit_bytes)}"
        )
        return None
    return Recycler(limit_bytes, _turn_file)


class Recycler:
    def __init__(self, limit_bytes: int, turn_file: int) -> None:
        self.limit_bytes, self.private_bytes = limit_bytes, 0
        self._turn_file = turn_file
        self._pid = os.getpid()
        self._lock = threading.Lock()  # held for good once the worker is to retire
        self._next_look = time.monotonic()

    def is_due(self) -> bool:
        """Asked after each message. It says True once, and the worker then has to retire."""
        now = time.monotonic()
        if now < self._next_look or os.getpid() != self._pid or not self._lock.acquire(False):
            return False
        self.private_bytes = _private_bytes(self.limit_bytes)
        self._next_look = now + _TIME_DIVISOR * (time.monotonic() - now)
        is_over = self.private_bytes > self.limit_bytes
        if is_over and _is_turn_file(self._turn_file) and self._take_turn(now):
            self._announce()
            return True
        self._lock.release()
        return False

    def _take_turn(self, now: float) -> bool:
        with _locked(self._turn_file) as (_, not_before):
            if now >= not_before:
                os.pwrite(self._turn_file, _TURN.pack(self._pid, now + _LONGEST_TURN_SECONDS), 0)
        return now >= not_before

    def _announce(self) -> None:
        text = (
            f"recycling process {self._pid}: its private memory of {size(self.private_bytes)} is"
            f" more than EPOCHALLOC_RECYCLE, {size(self.limit_bytes)}."
        )
        # The worker has its turn by now, so it retires even if it cannot say why.
        with contextlib.suppress(Exception):
            for holder in diagnose(holders=True).holders[:1]:
                text += f" {size(holder.live_bytes)} is held by {holder.path}, allocated at"
                text += f" {holder.site.file}:{holder.site.line}"
                text += f' in "{holder.label}".' if holder.label else "."
        _log(text)


def _is_turn_file(descriptor: int) -> bool:
    """The application may have closed it, and opened a file of its own under that number."""
    try:
        return _FILE_NAME in os.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:
        return False


def _private_bytes(limit_bytes: int) -> int:
    """It leaves out what open messages have allocated, which they may yet free."""

    def measure() -> int:
        open_bytes = _native.open_bytes()
        return _native.footprint_of(os.getpid())[0] - max(open_bytes, _native.open_bytes())

    # A purge costs page faults later, so there is one only if it could change the answer.
    if (private := measure()) <= limit_bytes:
        return private
    _native.purge()
    return measure()


@contextlib.contextmanager
def _locked(turn_file: int) -> Iterator[tuple[int, float]]:
    fcntl.lockf(turn_file, fcntl.LOCK_EX)
    try:
        yield _TURN.unpack(os.pread(turn_file, _TURN.size, 0))
    finally:
        fcntl.lockf(turn_file, fcntl.LOCK_UN)


def _log(text: str) -> None:
    # Celery has replaced sys.stderr with a logger that may drop the line.
    with contextlib.suppress(OSError, ValueError):
        print(f"epochalloc: {printable(text)}", file=sys.__stderr__, flush=True)


def after_requests(retire: Callable[[], None]) -> None:
    """In a web server's worker: calls `retire` after the request that is to be its last."""
    if recycler := start():
        OpenEpoch.after_end = lambda: retire() if recycler.is_due() else None
