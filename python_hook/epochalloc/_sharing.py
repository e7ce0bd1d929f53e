"""Data that forked children can read without copying it."""

from __future__ import annotations

import sys

from epochalloc import _native
from epochalloc._record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

TESTED_VERSIONS = ((3, 10), (3, 15))
FIRST_WITH_IMMORTALS = (3, 12)
# Besides the built-in ones. A module that has not been imported has made no objects.
PLAIN_TYPES = {
    "_collections": ("deque", "defaultdict", "OrderedDict"),
    "_datetime": ("date", "datetime", "time", "timedelta"),
    "_decimal": ("Decimal",),
}


class Shared(Record):
    """What `share()` did, as counts of objects by their types' names."""

    shared: Mapping[str, int]
    """Those that children now read without copying. Any that already were so are not counted."""
    left: Mapping[str, int]
    reason: str | None
    """Why any were left. Text for people, which may change between releases."""


def share(*objects: object) -> Shared:
    """Makes these objects, and the plain data in them, live as long as the process.

    Children that are forked afterwards can then read them without copying their pages. Their
    memory is never freed. Objects with a finaliser or a weak reference are left as they are, and
    so are the containers that lead to them. What they hold at exit is finalised as usual.
    """
    import _weakref
    import types

    if refusal := _why_not():
        return Shared(shared={}, left=_by_name([(type(o), 1) for o in objects]), reason=refusal)
    has_immortals = sys.version_info >= FIRST_WITH_IMMORTALS
    code_types = type, types.ModuleType, types.FunctionType
    counts = _native.share(
        objects, _plain_types(), code_types, Shared, _weakref.getweakrefcount, has_immortals
    )
    left = _by_name([(kind, count) for kind, _, count in counts])
    if not has_immortals:
        reason = (
            "before CPython 3.12 reading an object always copies it; the cycle collector, at"
            " least, now leaves this data alone"
        )
    elif left:
        reason = "they are not plain data, or they have or hold a finaliser or a weak reference"
    else:
        reason = None
    shared = _by_name([(kind, count) for kind, count, _ in counts])
    return Shared(shared=shared, left=left, reason=reason)


def _why_not() -> str | None:
    oldest, newest = TESTED_VERSIONS
    if not _native.enabled():
        return "EPOCHALLOC_DISABLE is set"
    if not oldest <= sys.version_info[:2] <= newest or sys.abiflags or sys.maxsize < 2**32:
        return "this build of CPython lays out its objects in a way that has not been tested"
    return None


def _plain_types() -> tuple[type, ...]:
    numbers = bool, int, float, complex, range, type(None), type(...)
    containers = tuple, list, dict, set, frozenset, type(sys.implementation)
    imported = [
        getattr(sys.modules[module], name)
        for module, names in PLAIN_TYPES.items()
        if sys.modules.get(module)
        for name in names
    ]
    return object, str, bytes, bytearray, *numbers, *containers, *imported


def _by_name(counts: list[tuple[type, int]]) -> dict[str, int]:
    named: dict[str, int] = {}
    for kind, count in sorted(counts, key=lambda row: -row[1]):
        if count:
            named[kind.__qualname__] = named.get(kind.__qualname__, 0) + count
    return named
