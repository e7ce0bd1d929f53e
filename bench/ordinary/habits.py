"""What Python programs do with memory. A habit draws its details once, and then runs in rounds."""

import collections
import ctypes
import io
import json
import queue
import random
import threading
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

# Takes about how many bytes to go through, and a list that outlives the round. What it returns is
# kept until every thread has finished the round.
Round = Callable[[int, list[Any]], object]
Habit = Callable[[random.Random], Round]


def _size(rng: random.Random, least: int, most: int) -> int:
    """Any size between the two, each order of magnitude as likely as the next."""
    return int(least * (most / least) ** rng.random())


def columns(rng: random.Random) -> Round:
    """Parses records, and keeps one field of some."""
    field, every = rng.choice(["id", "name", "text"]), rng.choice([1, 5, 100])
    length = _size(rng, 20, 2000)
    row = json.dumps({"id": 10**9, "name": "somebody", "text": "x" * length})

    def run(size: int, kept: list[Any]) -> object:
        rows = json.loads(f"[{','.join([row] * (size // (3 * length + 400)))}]")
        kept += [each[field] for each in rows[:: every * (20 if field == "text" else 1)]]
        return rows

    return run


def buffers(rng: random.Random) -> Round:
    """Makes arrays, and writes to all of each, to its start, or here and there."""
    make = rng.choice([np.empty, np.zeros])
    typical, written = _size(rng, 4 << 10, 48 << 20), rng.choice(["all", "start", "some"])

    def run(size: int, kept: list[Any]) -> object:
        arrays = [make(min(typical, size), np.uint8) for _ in range(max(1, size // typical))]
        for array in arrays:
            array[: 100 if written == "start" else None : 100_000 if written == "some" else 1] = 1
        kept += arrays[30::30]
        return arrays

    return run


def dense_then_sparse(rng: random.Random) -> Round:
    """Fills temporaries, and keeps a receive buffer of which it uses little."""
    temporary, receive = _size(rng, 1 << 20, 16 << 20), _size(rng, 64 << 10, 40 << 20)

    def run(size: int, kept: list[Any]) -> None:
        for _ in range(4):
            np.full(min(temporary, size), 7, np.uint8).sum()
        kept.append(np.empty(min(receive, size), np.uint8))
        ctypes.memset(kept[-1].ctypes.data, 1, 100)

    return run


def appending(rng: random.Random) -> Round:
    """Appends to several buffers in turn."""
    count, piece = rng.choice([1, 8, 200]), b"x" * _size(rng, 256, 16 << 10)

    def run(size: int, _: list[Any]) -> object:
        files = [io.BytesIO() for _ in range(count)]
        for turn in range(size // len(piece)):
            files[turn % count].write(piece)
        return files

    return run


def least_recently_used(rng: random.Random) -> Round:
    """Replaces entries of a cache, whose values shrink or grow from round to round."""
    typical, drift = _size(rng, 100, 200_000), rng.choice([0.6, 1, 1.3])

    def run(size: int, kept: list[Any]) -> None:
        if not kept:
            kept += [collections.OrderedDict(), random.Random(0), typical]
        cache, picks, length = kept
        for _ in range(size // (typical + 200) // 3):
            cache[picks.getrandbits(32)] = b"x" * picks.randint(length // 2, length * 3 // 2)
            if len(cache) > size // (typical + 200) // 2:
                cache.popitem(last=False)
        kept[2] = min(int(length * drift), 2 * typical)

    return run


def trees(rng: random.Random) -> Round:
    """Builds trees whose nodes point to their parents, so that only the collector frees them."""
    width, payload = rng.choice([3, 30]), _size(rng, 30, 5000)

    def run(size: int, _: list[Any]) -> None:
        for _tree in range(size // (payload + 400) // width // 4):
            root: dict[str, object] = {}
            root["children"] = [{"parent": root, "data": b"x" * payload} for _ in range(width)]

    return run


def pipeline(rng: random.Random) -> Round:
    """Hands items to another thread, which frees them."""
    item, depth = _size(rng, 1000, 1 << 20), rng.choice([2, 100])

    def run(size: int, _: list[Any]) -> None:
        items: queue.Queue[bytes | None] = queue.Queue(depth)
        consumer = threading.Thread(target=collections.deque, args=(iter(items.get, None), 0))
        consumer.start()
        for _item in range(min(size // item, 3000)):
            items.put(b"x" * item)
        items.put(None)
        consumer.join()

    return run


def words(rng: random.Random) -> Round:
    """Splits and sorts text, and adds to a vocabulary."""
    vocabulary = _size(rng, 1000, 300_000)

    def run(size: int, kept: list[Any]) -> object:
        if not kept:
            kept.append(collections.Counter())
        text = " ".join(f"word{n * 7919 % vocabulary}" for n in range(size // 200))
        tokens = sorted(text.split())
        kept[0].update(tokens[::10])
        return tokens

    return run


def compressors(rng: random.Random) -> Round:
    """Keeps many compressors open, each of which touches a part of its tables."""
    level, data = rng.choice([1, 9]), rng.randbytes(_size(rng, 10, 3000))

    def run(size: int, _: list[Any]) -> object:
        streams = [zlib.compressobj(level) for _ in range(1 + size // 300_000)]
        return streams, [stream.compress(data) for stream in streams]

    return run


HABITS: dict[str, Habit] = {
    habit.__name__: habit
    for habit in (
        *(columns, buffers, dense_then_sparse, appending, least_recently_used),
        *(trees, pipeline, words, compressors),
    )
}
