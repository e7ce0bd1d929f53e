"""Requests for the C++ worker in bench/libtorch_worker, in the format of torch.save."""

import io
import random
from collections.abc import Iterator

import torch

from bench.workloads.serving import PATCH_VALUES, VOCABULARY
from bench.workloads.tape import Frame


def request(tokens: list[int], patches: int, value: int) -> Frame:
    message = io.BytesIO()
    image = torch.full((patches, PATCH_VALUES), value, dtype=torch.uint8)
    torch.save({"tokens": tokens, "image": image}, message)
    return message.getvalue()


def frames(count: int) -> Iterator[Frame]:
    rng = random.Random(7)
    for serial in range(count):
        tokens = rng.choices(range(VOCABULARY), k=8 + int(rng.lognormvariate(7, 1)))
        patches = 9000 if serial % 80 == 15 else min(16 + int(rng.lognormvariate(6.3, 0.9)), 8000)
        yield request(tokens, patches, serial % 256)
