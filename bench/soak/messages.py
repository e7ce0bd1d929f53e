"""The soak's messages. Each is made, decoded and checked, and some leave a survivor behind."""

import json
import pickle
import random
import zlib
from dataclasses import dataclass

import torch

SURVIVORS = 20_000
SURVIVOR_CHANCE = 0.1


@dataclass(frozen=True)
class Survivor:
    parts: list[bytes]
    checksum: int

    @classmethod
    def make(cls, chance: random.Random) -> "Survivor":
        parts = [chance.randbytes(_size(chance, 60, 30_000)) for _ in range(chance.randint(1, 4))]
        return cls(parts, zlib.crc32(b"".join(parts)))

    def check(self) -> None:
        expect(zlib.crc32(b"".join(self.parts)) == self.checksum, "a survivor")


def expect(intact: bool, what: str) -> None:
    if not intact:
        raise RuntimeError(f"{what} was corrupted")


def _size(chance: random.Random, least: int, most: int) -> int:
    """Mostly near `least`, with a long tail."""
    return min(int(least * chance.paretovariate(1.1)), most)


def _document(chance: random.Random, scale: int) -> None:
    count = scale * _size(chance, 8, 400)
    records = [{"id": index, "text": "x" * (index * 37 % 300)} for index in range(count)]
    expect(json.loads(json.dumps(records)) == records, "a document")


def _tokens(chance: random.Random, scale: int) -> None:
    tokens = list(range(1000, 1000 + scale * _size(chance, 100, 5000)))
    expect(pickle.loads(pickle.dumps(tokens)) == tokens, "a token list")


def _tensor(chance: random.Random, scale: int) -> None:
    count = scale * _size(chance, 2000, 100_000)
    joined = torch.cat(
        [torch.ones(count, dtype=torch.int32), torch.zeros(count, dtype=torch.int32)]
    )
    expect(int(joined.count_nonzero()) == count, "a tensor")


def _stream(chance: random.Random, scale: int) -> None:
    piece = bytes([chance.randrange(256)]) * (scale * _size(chance, 500, 20_000))
    buffer = bytearray()
    for _ in range(16):
        buffer += piece
    expect(buffer == piece * 16, "a stream")


class Handler:
    """All threads share it, so a survivor is often freed by a thread that did not make it."""

    def __init__(self, chance: random.Random) -> None:
        self._survivors = [Survivor.make(chance) for _ in range(SURVIVORS)]

    def handle(self, chance: random.Random, scale: int) -> None:
        chance.choice([_document, _tokens, _tensor, _stream])(chance, scale)
        if chance.random() < SURVIVOR_CHANCE:
            index = chance.randrange(SURVIVORS)
            self._survivors[index].check()
            self._survivors[index] = Survivor.make(chance)
