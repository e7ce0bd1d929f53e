"""A multimodal serving engine in small: a scheduler sends steps, and a worker carries them out."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import torch

VOCABULARY = 128_000
PATCH_VALUES = 3 * 16 * 16
IMAGES_CACHED = 4


@dataclass
class Request:
    name: str
    tokens: list[int]
    sampling: dict[str, float]
    image: torch.Tensor | None


@dataclass
class Step:
    admitted: list[Request]
    generated: dict[str, int]
    finished: list[str]


def _request(rng: random.Random, serial: int) -> Request:
    length = min(32 + int(rng.lognormvariate(8, 1)), 50_000)
    image = None
    if rng.random() < 0.3:
        patches = min(64 + int(rng.lognormvariate(6.5, 0.8)), 8192)
        image = torch.full((patches, PATCH_VALUES), serial % 200, dtype=torch.float16)
    tokens = rng.choices(range(VOCABULARY), k=length)
    return Request(f"request-{serial:012}", tokens, {"temperature": rng.random()}, image)


def schedule(count: int, period: int = 300) -> Iterator[Step]:
    """Light traffic, with one burst early in each `period`. Most requests are short; a few last."""
    rng = random.Random(7)
    running: list[str] = []
    ending: defaultdict[int, list[str]] = defaultdict(list)
    serial = 0
    for step in range(count):
        in_burst = period // 10 <= step % period < period // 6
        arrivals = rng.randint(6, 12) if in_burst else int(rng.random() < 0.35)
        admitted = [_request(rng, serial + i) for i in range(arrivals)]
        serial += arrivals
        for request in admitted:
            ending[step + 1 + int(rng.lognormvariate(3.3, 1.1))].append(request.name)
            running.append(request.name)
        finished = ending.pop(step, [])
        running = [name for name in running if name not in finished]
        yield Step(admitted, {name: rng.randrange(VOCABULARY) for name in running}, finished)


class Engine:
    """Keeps each request's tokens and image features until it finishes, and the latest images."""

    def __init__(self) -> None:
        self.tokens: dict[str, list[int]] = {}
        self.features: dict[str, torch.Tensor] = {}
        self.recent_images: list[torch.Tensor] = []
        self.usage: list[tuple[str, int, int]] = []

    def execute(self, step: Step) -> int:
        checksum = 0
        for request in step.admitted:
            self.tokens[request.name] = request.tokens
            checksum += int(torch.tensor(request.tokens).max())
            if request.image is not None:
                self.features[request.name] = request.image.float().amax(0)
                self.recent_images = [*self.recent_images, request.image][-IMAGES_CACHED:]
        for name, token in step.generated.items():
            self.tokens[name].append(token)
        for name in step.finished:
            tokens = self.tokens.pop(name)
            self.usage.append((name, len(tokens), tokens[0]))
            checksum += sum(tokens)
            if name in self.features:
                checksum += int(self.features.pop(name)[0])
        return checksum
