"""A snapshot's samples as a heap profile, in the format of github.com/google/pprof."""

import gzip
from collections import Counter
from typing import TypeVar

from epochalloc._observe.snapshot import Snapshot

_Key = TypeVar("_Key")


def encode(snapshot: Snapshot) -> bytes:
    """The numbers below are those of the fields in pprof's profile.proto."""
    texts = {"": 0}
    functions: dict[tuple[str, str], int] = {}
    locations: dict[tuple[int, int], int] = {}

    def text(value: str) -> int:
        return texts.setdefault(value, len(texts))

    held: Counter[tuple[int, str | None, str]] = Counter()
    blocks: Counter[tuple[int, str | None, str]] = Counter()
    for sample in snapshot.samples:
        key = sample.stack, sample.label, sample.domain
        held[key] += sample.weight_bytes
        blocks[key] += max(1, round(sample.weight_bytes / max(sample.size, 1)))
    stacks = snapshot.stacks(stack for stack, _, _ in held)

    profile = [
        (1, _message((1, text(kind)), (2, text(unit))))
        for kind, unit in (("inuse_objects", "count"), ("inuse_space", "bytes"))
    ]
    for key, live_bytes in held.items():
        stack, label, domain = key
        fields: list[tuple[int, int | bytes]] = [(2, blocks[key]), (2, live_bytes)]
        for frame in stacks[stack]:
            function = _number(functions, (frame.function or frame.file, frame.file))
            fields.append((1, _number(locations, (function, frame.line or 0))))
        for name, value in (("domain", domain), ("label", label)):
            if value:
                fields.append((3, _message((1, text(name)), (2, text(value)))))
        profile.append((2, _message(*fields)))
    for (function, line), number in locations.items():
        profile.append((4, _message((1, number), (4, _message((1, function), (2, line))))))
    for (name, file), number in functions.items():
        # pprof takes angle brackets for a C++ template's, and would drop all of "<module>".
        shown = name.replace("<", "[").replace(">", "]") if "::" not in name else name
        profile.append((5, _message((1, number), (2, text(shown)), (4, text(file)))))
    profile += [(6, value.encode()) for value in texts]
    return gzip.compress(_message(*profile, (9, int(snapshot.unix_seconds * 1e9))))


def _number(table: dict[_Key, int], key: _Key) -> int:
    return table.setdefault(key, len(table) + 1)


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


def _varint(number: int) -> bytes:
    groups = bytearray()
    while number >= 0x80:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*groups, number])
