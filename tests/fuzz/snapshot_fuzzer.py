"""A libFuzzer target for the readers of snapshots and recordings, and for all that shows them.

usage: python -m tests.fuzz.snapshot_fuzzer [LIBFUZZER'S OPTIONS] [CORPUS | INPUT]

An input is a list of edits to a real snapshot or recording, as random bytes would never get past a
checksum or make up a line. Whatever the file holds, the only error may be UnreadableError.
"""

import contextlib
import io
import json
import math
import struct
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["epochalloc"]):
    from epochalloc._reader import UnreadableError, page, pprof, recording
    from epochalloc._reader.snapshot import judge
    from epochalloc._reader.workers import MEMFD_LINK, read_snapshot_file
    from epochalloc.cli import _target

from tests.python_hook.diagnosis.running import running
from tests.support.processes import ROOT

# It is kept, so that a failing input fails again.
ORIGINAL = ROOT / "build" / "fuzz" / "original-3.snapshot"
CHECKSUM_OFFSET, SERIAL_OFFSET, SNAPSHOT_OFFSET = 24, 32, 40
QUESTION_BYTES = 8  # after the slots
WORD_MASK = 2**64 - 1
MOST_EDITS = 16
ODD_VALUES = [
    *(None, True, [], {}, [[]], [{}], "", "\0", "\ud800", "\x1b[2J", "<script>", "leak", "outside"),
    *(0, -1, 0.5, 5e-324, 2**63, 2**64 - 1, 1 - 2**64, 10**400, 1e19, math.inf, math.nan),
]


def sealed(slot):
    """`slot` with the checksum that Slot::seal would give it."""

    def mix(state, word):
        product = (state ^ word) * 0x9E3779B97F4A7C15 & WORD_MASK
        return (product << 29 | product >> 35) & WORD_MASK

    (serial,) = struct.unpack_from("<Q", slot, SERIAL_OFFSET)
    body = slot[SNAPSHOT_OFFSET:]
    lanes = mix(serial, len(body)), 1, 2, 3
    for words in struct.iter_unpack("<4Q", body + bytes(-len(body) % 32)):
        lanes = tuple(map(mix, lanes, words))
    checksum = 0
    for lane in lanes:
        checksum = mix(checksum, lane)
    return slot[:CHECKSUM_OFFSET] + struct.pack("<Q", checksum) + slot[SERIAL_OFFSET:]


def original_slot():
    with contextlib.suppress(UnreadableError):
        read_snapshot_file(str(ORIGINAL))
        return ORIGINAL.read_bytes()
    code = "worker = serve(growing_log, 200); epochalloc.diagnose(); epochalloc.diagnose()"
    with running(code, env={"EPOCHALLOC_IDLE": "off"}) as process:
        links = Path(f"/proc/{process.pid}/fd").iterdir()
        (slots,) = (link.read_bytes() for link in links if str(link.readlink()) == MEMFD_LINK)
    ORIGINAL.parent.mkdir(parents=True, exist_ok=True)
    ORIGINAL.write_bytes(slots[: (len(slots) - QUESTION_BYTES) // 2])
    return ORIGINAL.read_bytes()


def recording_of(snapshot):
    file = io.BytesIO()
    writer = recording.Writer(file, snapshot.pid, snapshot.program)
    for point in snapshot.history[-3:]:
        writer.write(point=point._asdict())
    writer.write(diagnosis=judge([snapshot]).as_dict())
    writer.write(end="the duration was over")
    return file.getvalue()


def edits(choices):
    for _ in range(MOST_EDITS):
        if not choices.remaining_bytes():
            return
        yield


def with_bytes_changed(original, offsets, choices):
    contents = bytearray(original)
    for _ in edits(choices):
        start = choices.PickValueInList(offsets) + choices.ConsumeIntInRange(0, 7)
        replacement = choices.ConsumeBytes(choices.ConsumeIntInRange(1, 8))
        contents[start : start + len(replacement)] = replacement
    return bytes(contents[: len(original)])


def places_in(value):
    """Each (container, key) under a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def with_values_changed(original, choices):
    entries = [json.loads(line) for line in original.splitlines()]
    places = list(places_in(entries))
    for _ in edits(choices):
        container, key = choices.PickValueInList(places)
        container[key] = choices.PickValueInList(ODD_VALUES)
    return "".join(f"{json.dumps(entry)}\n" for entry in entries).encode()


def show_recording(path):
    """As `epochalloc report` does."""
    html = page.render(recording.load(path))
    assert "<script" not in html
    assert b"\x1b" not in html.encode()


def show_snapshot(path):
    """As `epochalloc diagnose` and `epochalloc stats` do."""
    snapshot = read_snapshot_file(path)
    diagnosis = judge([snapshot])
    assert b"\x1b" not in f"{_target.heading(_target.read_family(path))}{diagnosis}".encode()
    json.dumps([diagnosis.as_dict(), snapshot.stats.as_dict()], allow_nan=False)
    pprof.encode([snapshot])


def main():
    slot = original_slot()
    assert sealed(slot) == slot, "sealed() no longer matches the library's checksum"
    lines = recording_of(read_snapshot_file(str(ORIGINAL)))
    # Most of a slot is empty tables, which nothing reads.
    words_in_use = [start for start in range(0, len(slot), 8) if any(slot[start : start + 8])]
    line_offsets = list(range(0, len(lines), 8))
    makers = [
        lambda choices: sealed(with_bytes_changed(slot, words_in_use, choices)),
        lambda choices: with_bytes_changed(slot * 2, words_in_use[:8], choices),
        lambda choices: with_bytes_changed(lines, line_offsets, choices),
        lambda choices: with_values_changed(lines, choices),
        lambda choices: lines[: choices.ConsumeIntInRange(0, len(lines))],
        lambda choices: choices.ConsumeBytes(choices.remaining_bytes()),
    ]
    with tempfile.NamedTemporaryFile() as file:

        @atheris.instrument_func
        def test_one_input(data):
            choices = atheris.FuzzedDataProvider(data)
            Path(file.name).write_bytes(choices.PickValueInList(makers)(choices))
            for show in (show_recording, show_snapshot):
                with contextlib.suppress(UnreadableError):
                    show(file.name)

        atheris.Setup(sys.argv, test_one_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
