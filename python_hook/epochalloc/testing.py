"""A check for leaks, for use in a test suite."""

import contextlib
import gc
import inspect
import logging
import time
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

from epochalloc import _native
from epochalloc._hooks import install
from epochalloc._printable import printable, size
from epochalloc._questions import diagnose
from epochalloc._stats import Stats, stats

__all__ = ["assert_no_leak"]

# Less than any object takes, for each call.
_HARMLESS_BYTES = 8
# The interpreter's own caches move by about this much.
_NOISE_BYTES = 8 << 10
# A quiet round counts only after this much work, as a function may leak in few of its calls.
_LEAST_CALLS, _LEAST_SECONDS = 250, 2.0
_SAMPLES = 200


class _Round(NamedTuple):
    calls: int
    kept_bytes: int
    sampled_bytes: int
    """The part of that which is in epochalloc's heap, and so can be traced to a holder."""
    seconds: float


def assert_no_leak(
    function: Callable[[], object],
    *,
    max_calls: int = 100_000,
    max_bytes: int = 256 << 20,
    max_seconds: float = 20,
) -> None:
    """Calls `function` until it stops keeping memory, and raises AssertionError if it never does.

    It gives up at the first of the three maxima, so a cache has to fill before that.
    """
    __tracebackhide__ = True
    if not (hook := install().python):
        raise RuntimeError(f"assert_no_leak cannot see Python's objects: {hook.reason}")
    if inspect.iscoroutine(result := function()):
        result.close()
        raise TypeError("assert_no_leak needs a plain function, such as lambda: asyncio.run(f())")
    del result

    rounds = [_run(function, 2)]
    while True:
        last, total = rounds[-1], _Round(*map(sum, zip(*rounds, strict=True)))
        is_enough = total.calls >= _LEAST_CALLS or total.seconds >= _LEAST_SECONDS
        if is_enough and last.kept_bytes <= _HARMLESS_BYTES * last.calls:
            return
        calls_left = min(
            max_calls - total.calls,
            (max_bytes - total.kept_bytes) * last.calls / max(last.kept_bytes, 1),
            (max_seconds - total.seconds) * last.calls / max(last.seconds, 1e-9),
        )
        if calls_left < 1:
            break
        rounds.append(_run(function, min(total.calls, int(calls_left))))

    # The last round decides, and only its blocks are sampled.
    calls = max(total.calls // 8, 1)
    _native.focus(min(max(total.sampled_bytes // 8 // _SAMPLES, 64), 4 << 10))
    try:
        last = _run(function, calls)
        if last.kept_bytes > _HARMLESS_BYTES * calls + _NOISE_BYTES:
            raise AssertionError(_explain(function, last, total.calls))
    finally:
        _native.focus(0)


def _run(function: Callable[[], object], calls: int) -> _Round:
    before, start = _settled_stats(), time.monotonic()
    with _unrecorded():
        for _ in range(calls):
            function()
    seconds = time.monotonic() - start
    after = _settled_stats()
    own_bytes = after.live_bytes - before.live_bytes
    other_bytes = after.other_malloc_live_bytes - before.other_malloc_live_bytes
    return _Round(calls, own_bytes + other_bytes, own_bytes, seconds)


@contextlib.contextmanager
def _unrecorded() -> Iterator[None]:
    """pytest keeps every log record and warning of a test, which is not the function's leak."""
    root = logging.getLogger()
    recorders = [each for each in root.handlers if type(each).__module__.startswith("_pytest")]
    quiet = logging.NullHandler()
    root.handlers = [quiet, *(each for each in root.handlers if each not in recorders)]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        root.handlers = [*(each for each in root.handlers if each is not quiet), *recorders]


def _settled_stats() -> Stats:
    gc.collect()
    return stats()


def _explain(function: Callable[[], object], last: _Round, earlier_calls: int) -> str:
    name = getattr(function, "__qualname__", None) or repr(function)
    lines = [
        f"{name} keeps {size(last.kept_bytes / last.calls)} for each call,"
        f" even after {earlier_calls:,} calls."
    ]
    for holder in diagnose(holders=True).holders[:3]:
        lines.append(f"Held by {holder.path}, allocated at {holder.site.file}:{holder.site.line}")
    if not lines[1:]:
        lines.append(
            "Native code holds it. To learn where, run the tests with `epochalloc run --`."
        )
    return "\n".join(map(printable, lines))
