"""Steps whose tensors travel as frames of their own, and are rebuilt over them with no copy."""

import io
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from bench.workloads.serving import Engine, schedule
from bench.workloads.tape import Frame, Tape


def rebuild(buffer: object, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.frombuffer(buffer, dtype=dtype).view(shape)


class BufferPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, torch.Tensor):
            return rebuild, (pickle.PickleBuffer(value.numpy().data), value.dtype, (*value.shape,))
        return NotImplemented


def frames(count: int) -> Iterator[Frame]:
    for step in schedule(count):
        body = io.BytesIO()
        buffers: list[pickle.PickleBuffer] = []
        BufferPickler(body, protocol=5, buffer_callback=buffers.append).dump(step)
        yield body.getvalue()
        yield from (buffer.raw() for buffer in buffers)


def receive_buffers(tape: Tape) -> Iterator[npt.NDArray[np.uint8]]:
    """Writable frames from malloc, as libzmq's are. Unpickling takes only those that it needs."""
    while True:
        frame = np.empty(tape.next_length(), np.uint8)
        tape.file.readinto(frame.data)
        yield frame


class Handler(Engine):
    def handle(self, tape: Tape) -> int:
        return self.execute(pickle.loads(tape.receive(), buffers=receive_buffers(tape)))
