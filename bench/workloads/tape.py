"""Frames that are recorded beforehand, so that no producer competes with the worker for a core."""

from collections.abc import Iterable
from pathlib import Path

Frame = bytes | memoryview
_LENGTH_BYTES = 8


def record(path: Path, frames: Iterable[Frame]) -> None:
    with path.open("wb") as file:
        for frame in frames:
            file.write(memoryview(frame).nbytes.to_bytes(_LENGTH_BYTES, "little"))
            file.write(frame)


class Tape:
    """Unbuffered, so that taking a frame allocates what a read from a socket would."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("rb", buffering=0)

    def next_length(self) -> int:
        """The length of the frame that `file` is then positioned at."""
        header = self.file.read(_LENGTH_BYTES)
        if len(header) < _LENGTH_BYTES:
            raise EOFError("the tape has no more frames")
        return int.from_bytes(header, "little")

    def receive(self) -> bytes:
        return self.file.read(self.next_length())
