"""Buffers that grow a step at a time. Each step holds a byte of its own."""

import ctypes

from tests.alloc.hazards.worker import free, realloc
from tests.support.child import MIB, status_bytes

STEP_BYTES = 4 * MIB


def contents_of(step):
    return bytes([step % 255 + 1]) * STEP_BYTES


class Reallocated:
    def __init__(self):
        self.steps, self._block = 0, None

    def append(self):
        self.resize(self.steps + 1)
        ctypes.memmove(self._address(self.steps - 1), contents_of(self.steps - 1), STEP_BYTES)

    def resize(self, steps):
        self._block = realloc(self._block, steps * STEP_BYTES) if steps else free(self._block)
        self.steps = steps

    def read(self, step):
        return ctypes.string_at(self._address(step), STEP_BYTES)

    def _address(self, step):
        return self._block + step * STEP_BYTES


class Bytearray:
    def __init__(self):
        self.steps, self._bytes = 0, bytearray()

    def append(self):
        self._bytes += contents_of(self.steps)
        self.steps += 1

    def resize(self, steps):
        del self._bytes[steps * STEP_BYTES :]
        self.steps = steps

    def read(self, step):
        return self._bytes[step * STEP_BYTES : (step + 1) * STEP_BYTES]


def is_intact(buffer):
    return all(buffer.read(step) == contents_of(step) for step in range(buffer.steps))


def grow(buffer, size):
    """Returns the most by which the peak of resident memory ever passed what was needed."""
    needed, excess, neighbours = status_bytes("VmRSS"), 0, []
    while buffer.steps * STEP_BYTES < size:
        buffer.append()
        # These take the room into which the buffer could have grown.
        neighbours.append(b"n" * 250_000)
        needed += STEP_BYTES + len(neighbours[-1])
        excess = max(excess, status_bytes("VmHWM") - needed)
    return excess
