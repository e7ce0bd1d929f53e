"""A pool prepares batches of images. The caller frees them, and keeps a preview of each."""

import functools
import json
import os
import random
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import numpy.typing as npt

from bench.workloads.tape import Frame, Tape

PREVIEWS_KEPT = 1000


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(12)


# A pool's threads do not survive a fork, so the child needs its own.
os.register_at_fork(after_in_child=_pool.cache_clear)


def frames(count: int) -> Iterator[Frame]:
    rng = random.Random(7)
    for _ in range(count):
        heights = [min(int(rng.lognormvariate(5.7, 0.6)), 1080) for _ in range(rng.randint(2, 20))]
        yield json.dumps([(height, height * 4 // 3) for height in heights]).encode()


def prepare(shape: list[int]) -> tuple[npt.NDArray[np.float32], npt.NDArray[np.uint8]]:
    decoded = np.full((*shape, 3), shape[0] % 256, np.uint8)
    centred = decoded.astype(np.float32) - np.float32(127)
    return centred, decoded[::20, ::20].copy()


class Handler:
    def __init__(self) -> None:
        self.previews: deque[npt.NDArray[np.uint8]] = deque(maxlen=PREVIEWS_KEPT)

    def handle(self, tape: Tape) -> int:
        batch = list(_pool().map(prepare, json.loads(tape.receive())))
        self.previews.extend(preview for _, preview in batch)
        return sum(int(image[-1, -1, 0]) + preview.size for image, preview in batch)
