"""The file that `epochalloc record` writes: JSON lines, so that any whole prefix is a recording."""

import codecs
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

from epochalloc._diagnosis import Diagnosis, Frame, Holder, MappedRange, Site, Survivors
from epochalloc._observe import UnreadableError
from epochalloc._observe.encodings import repacking_of
from epochalloc._observe.snapshot import VERDICTS, Point, Snapshot
from epochalloc._observe.workers import read_snapshot_file

FORMAT = "epochalloc-recording"
VERSION = 1
LONGEST_LINE_BYTES = 16 << 20
_OPENING = b'{"format":"%s"' % FORMAT.encode()

# What each line must hold. Keys that are not listed are ignored, so later releases may add some.
_NONE = type(None)
_NUMBER = (int, float)
_HEADER = {"pid": int, "program": str}
_POINT = dict.fromkeys(Point._fields, int) | {"unix_seconds": _NUMBER}
_FOOTPRINT = {"private_bytes": int, "proportional_bytes": int}
_FRAME = {"file": str, "line": (int, _NONE), "function": str}
_SITE = _FRAME | {
    "source": (str, _NONE),
    "label": (str, _NONE),
    "live_bytes": int,
    "growth_bytes": int,
    "domains": {"malloc": int, "python": int, "torch": int},
    "stack": [(Frame, _FRAME)],
}
_HOLDER = {"path": str, "live_bytes": int, "growth_bytes": int, "stack": [(Frame, _FRAME)]}
_SURVIVORS = {
    "min_age_epochs": int,
    "min_age_seconds": int,
    "label": (str, _NONE),
    "domain": str,
    "live_bytes": int,
}
_MAPPING = {"kind": str, "start": int, "end": int, "resident_bytes": int, "growth_bytes": int}
_DIAGNOSIS = {
    "verdict": str,
    "summary": str,
    "advice": str,
    "growth_bytes_per_message": (*_NUMBER, _NONE),
    "growth_bytes_per_minute": _NUMBER,
    "sites": [(Site, _SITE)],
    "survivors": [(Survivors, _SURVIVORS)],
    "mappings": [(MappedRange, _MAPPING)],
}


class Footprint(NamedTuple):
    private_bytes: int
    proportional_bytes: int


class Period(NamedTuple):
    """A time during which the verdict stayed the same."""

    unix_seconds: float | None
    """Its beginning, if a reading came before it."""
    diagnosis: Diagnosis
    """Its last."""


@dataclass
class Recording:
    pid: int
    program: str
    points: list[Point] = field(default_factory=list)
    periods: list[Period] = field(default_factory=list)
    ending: str | None = None
    """Why it stops. None if the file was cut off."""
    footprint: Footprint | None = None
    """The last."""
    damaged_lines: int = 0

    @property
    def diagnosis(self) -> Diagnosis | None:
        return self.periods[-1].diagnosis if self.periods else None

    def add(self, diagnosis: Diagnosis) -> None:
        since = self.points[-1].unix_seconds if self.points else None
        if self.diagnosis and self.diagnosis.verdict == diagnosis.verdict:
            since = self.periods.pop().unix_seconds
        self.periods.append(Period(since, diagnosis))


class Writer:
    """`file` is unbuffered, so that each line is on disk before the next is made."""

    def __init__(self, file: BinaryIO, pid: int, program: str) -> None:
        self._file = file
        self._write({"format": FORMAT, "version": VERSION, "pid": pid, "program": program})

    def add_point(self, point: Point) -> None:
        self._write({"point": point._asdict()})

    def add_footprint(self, footprint: Footprint) -> None:
        self._write({"footprint": footprint._asdict()})

    def add_diagnosis(self, diagnosis: Diagnosis) -> None:
        self._write({"diagnosis": diagnosis.as_dict()})

    def end(self, reason: str) -> None:
        self._write({"end": reason})

    def _write(self, entry: dict[str, Any]) -> None:
        line = json.dumps(entry).encode() + b"\n"
        while line:
            line = line[self._file.write(line) :]


def load(path: str) -> Recording:
    """Reads a recording as far as it is whole, or a snapshot as if it were a recording."""
    try:
        with open(path, "rb") as file:
            lines = _lines(file)
            first = next(lines, b"")
            if not first:
                raise UnreadableError(f"{path} is empty")
            if first.startswith(b"epochalloc-snap"):
                return _from_snapshot(read_snapshot_file(path))
            if cause := repacking_of(first):
                raise UnreadableError(f"{path} {cause}")
            recording = _begin(path, first)
            _read_entries(recording, lines)
    except OSError as error:
        raise UnreadableError(f"cannot read {path}: {error.strerror}") from None
    if not recording.points and recording.diagnosis is None:
        raise UnreadableError(f"{path} is cut off before its first reading")
    return recording


def is_recording(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return _opening(next(_lines(file), b"")) == _OPENING
    except OSError:
        return False


def _lines(file: BinaryIO) -> Iterator[bytes]:
    return filter(bytes.strip, iter(lambda: file.readline(LONGEST_LINE_BYTES), b""))


def _opening(line: bytes) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8).replace(b" ", b"")[: len(_OPENING)]


def _from_snapshot(snapshot: Snapshot) -> Recording:
    ending = "this is the last snapshot that the process wrote"
    recording = Recording(snapshot.pid, snapshot.program, snapshot.history, ending=ending)
    recording.add(snapshot.diagnosis())
    if (stats := snapshot.stats).proportional_bytes:
        recording.footprint = Footprint(stats.private_bytes, stats.proportional_bytes)
    return recording


def _begin(path: str, line: bytes) -> Recording:
    if not _OPENING.startswith(_opening(line)):
        raise UnreadableError(f"{path} is neither a recording nor a snapshot of epochalloc's")
    try:
        header = json.loads(line)
        if (version := header["version"]) != VERSION:
            raise UnreadableError(
                f"{path} is in version {version!r} of the format; this release reads {VERSION}"
            )
        return Recording(**_conform(header, _HEADER))
    except (ValueError, KeyError, RecursionError):
        raise UnreadableError(f"{path} is cut off or damaged in its first line") from None


def _read_entries(recording: Recording, lines: Iterator[bytes]) -> None:
    for line in lines:
        try:
            entry = json.loads(line)
            if "point" in entry:
                recording.points.append(Point(**_conform(entry["point"], _POINT)))
            elif "diagnosis" in entry:
                diagnosis = _diagnosis(entry["diagnosis"])
                if diagnosis.verdict in VERDICTS:
                    recording.add(diagnosis)
            elif "footprint" in entry:
                recording.footprint = Footprint(**_conform(entry["footprint"], _FOOTPRINT))
            elif "end" in entry:
                recording.ending = _conform(entry["end"], str)
        except (ValueError, KeyError, TypeError, RecursionError):
            # A last line with no end is only where the file was cut off.
            recording.damaged_lines += line.endswith(b"\n")


def _diagnosis(fields: Any) -> Diagnosis:
    known = _conform(fields, _DIAGNOSIS)
    known["holders"] = tuple(
        Holder(**_conform(holder, _HOLDER), site=Frame(**_conform(holder["site"], _FRAME)))
        for holder in fields.get("holders", ())
    )
    known["holders_note"] = _conform(fields.get("holders_note"), (str, _NONE))
    cycle = fields.get("cycle_site")
    known["overview"] = _conform(fields.get("overview", ""), str)
    return Diagnosis(**known, cycle_site=Site(**_conform(cycle, _SITE)) if cycle else None)


def _conform(value: Any, shape: Any) -> Any:
    """`shape` is one or more types, a dict of shapes, or a list of one (record class, shape)."""
    if isinstance(shape, dict):
        return {name: _conform(value[name], part) for name, part in shape.items()}
    if isinstance(shape, list):
        record, fields = shape[0]
        return tuple(record(**_conform(item, fields)) for item in value)
    if not isinstance(value, shape):
        raise ValueError(value)
    if isinstance(value, _NUMBER) and not (abs(value) < 2**64 and math.isfinite(value)):
        raise ValueError(value)
    return value
