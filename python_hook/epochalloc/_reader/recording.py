"""The file that `epochalloc record` writes: JSON lines, so that any whole prefix is a recording."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

from epochalloc._diagnosis import Cost, Diagnosis
from epochalloc._reader import UnreadableError
from epochalloc._reader.encodings import repacking_of
from epochalloc._reader.shapes import conform
from epochalloc._reader.snapshot import Point, Snapshot, Spike, costs_of, judge
from epochalloc._reader.workers import read_snapshot_file

FORMAT = "epochalloc-recording"
VERSION = 1
LARGEST_BYTES = 4 << 30
LONGEST_LINE_BYTES = 16 << 20
DEEPEST = 32
_BRACKET = re.compile(rb'"(?:[^"\\]|\\.)*"?|[][{}]')  # or a string, whose brackets do not count
_OPENING = b'{"format":"%s"' % FORMAT.encode()


class _PastLimitError(Exception):
    pass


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
    costs: tuple[Cost, ...] = ()
    """The last."""
    spikes: list[Spike] = field(default_factory=list)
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
        self.write(format=FORMAT, version=VERSION, pid=pid, program=program)

    def write(self, **entry: object) -> None:
        line = json.dumps(entry).encode() + b"\n"
        while line:
            line = line[self._file.write(line) :]


def load(path: str) -> Recording:
    """Reads a recording as far as it is whole, or a snapshot as if it were a recording."""
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > LARGEST_BYTES:
                raise _PastLimitError("is larger than 4 GiB, which is the most that can be read")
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
    except _PastLimitError as error:
        raise UnreadableError(f"{path} {error}") from None
    if not recording.points and recording.diagnosis is None:
        raise UnreadableError(f"{path} is cut off before its first reading")
    return recording


def is_recording(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return _opening(file.read(1024).strip()) == _OPENING
    except OSError:
        return False


def _lines(file: BinaryIO) -> Iterator[bytes]:
    while line := file.readline(LONGEST_LINE_BYTES):
        if len(line) == LONGEST_LINE_BYTES:
            raise _PastLimitError("has a line of 16 MiB or more, which no recording has")
        if line.strip():
            yield line


def _opening(line: bytes) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8).replace(b" ", b"")[: len(_OPENING)]


def _from_snapshot(snapshot: Snapshot) -> Recording:
    ending = "this is the last snapshot that the process wrote"
    recording = Recording(snapshot.pid, snapshot.program, snapshot.history, ending=ending)
    recording.add(judge([snapshot]))
    recording.costs, recording.spikes = tuple(costs_of([snapshot])), snapshot.spikes
    if (stats := snapshot.stats).proportional_bytes:
        recording.footprint = Footprint(stats.private_bytes, stats.proportional_bytes)
    return recording


def _begin(path: str, line: bytes) -> Recording:
    if not _OPENING.startswith(_opening(line)):
        raise UnreadableError(f"{path} is neither a recording nor a snapshot of epochalloc's")
    try:
        header = _parse(line)
        if (version := header["version"]) != VERSION:
            raise UnreadableError(
                f"{path} is in version {version!r} of the format; this release reads {VERSION}"
            )
        return Recording(conform(header["pid"], int), conform(header["program"], str))
    except (ValueError, KeyError, TypeError):
        raise UnreadableError(f"{path} is cut off or damaged in its first line") from None


def _read_entries(recording: Recording, lines: Iterator[bytes]) -> None:
    for line in lines:
        try:
            entry = _parse(line)
            if "point" in entry:
                recording.points.append(conform(entry["point"], Point))
            elif "diagnosis" in entry:
                recording.add(conform(entry["diagnosis"], Diagnosis))
            elif "footprint" in entry:
                recording.footprint = conform(entry["footprint"], Footprint)
            elif "costs" in entry:
                recording.costs = conform(entry["costs"], tuple[Cost, ...])
            elif "spike" in entry:
                recording.spikes.append(conform(entry["spike"], Spike))
            elif "end" in entry:
                recording.ending = conform(entry["end"], str)
        except (ValueError, KeyError, TypeError):
            # A last line with no end is only where the file was cut off.
            recording.damaged_lines += line.endswith(b"\n")


def _parse(line: bytes) -> Any:
    depth = 0
    # Only a line with many brackets can be nested deeply.
    for token in _BRACKET.findall(line) if line.count(b"[") + line.count(b"{") > DEEPEST else ():
        if (depth := depth + (token in b"[{") - (token in b"]}")) > DEEPEST:
            raise _PastLimitError(f"has a line that is nested more than {DEEPEST} deep")
    return json.loads(line)
