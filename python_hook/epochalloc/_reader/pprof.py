"""Snapshots' samples as a heap profile, in the format of github.com/google/pprof."""

import gzip
from typing import TypeVar

from epochalloc._reader.snapshot import Snapshot, ask

_Key = TypeVar("_Key")


def encode(snapshots: list[Snapshot]) -> bytes:
    """The numbers below are those of the fields in pprof's profile.proto."""
    texts = {"": 0}
    functions: dict[tuple[str, str], int] = {}
    locations: dict[tuple[int, int], int] = {}

    def text(value: str) -> int:
        return texts.setdefault(value, len(texts))

    profile = [
        (1, _message((1, text(kind)), (2, text(unit))))
        for kind, unit in (("inuse_objects", "count"), ("inuse_space", "bytes"))
    ]
    for sample in (sample for each in snapshots for sample in ask("stacks", [each])):
        blocks = max(1, round(sample["bytes"] / max(sample["size"], 1)))
        fields: list[tuple[int, int | bytes]] = [(2, blocks), (2, sample["bytes"])]
        for frame in sample["stack"]:
            function = _number(functions, (frame["function"] or frame["file"], frame["file"]))
            fields.append((1, _number(locations, (function, frame["line"] or 0))))
        for name in filter(sample.get, ("domain", "label")):
            fields.append((3, _message((1, text(name)), (2, text(sample[name])))))
        profile.append((2, _message(*fields)))
    for (function, line), number in locations.items():
        profile.append((4, _message((1, number), (4, _message((1, function), (2, line))))))
    for (name, file), number in functions.items():
        # pprof takes angle brackets for a C++ template's, and would drop all of "<module>".
        shown = name.replace("<", "[").replace(">", "]") if "::" not in name else name
        profile.append((5, _message((1, number), (2, text(shown)), (4, text(file)))))
    profile += [(6, value.encode()) for value in texts]
    return gzip.compress(_message(*profile, (9, int(snapshots[0].unix_seconds * 1e9))))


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
