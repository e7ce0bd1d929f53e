"""An ingest service: parses pages of log events, and keeps the few that are errors."""

import json
import random
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from bench.workloads.tape import Frame, Tape

ERRORS_KEPT = 5000


def _event(rng: random.Random) -> dict[str, object]:
    return {
        "time": rng.uniform(1.7e9, 1.8e9),
        "level": "error" if rng.random() < 0.005 else "info",
        "host": f"node-{rng.randrange(500)}",
        "spans": [rng.getrandbits(48) for _ in range(rng.randrange(3))],
        "line": "." * int(rng.lognormvariate(4.7, 1.1)),
    }


def frames(count: int) -> Iterator[Frame]:
    rng = random.Random(7)
    for serial in range(count):
        events = 70_000 if serial % 80 == 15 else min(int(rng.lognormvariate(6.6, 1.1)), 30_000)
        yield json.dumps([_event(rng) for _ in range(events)]).encode()


class Handler:
    def __init__(self) -> None:
        self.errors: deque[dict[str, Any]] = deque(maxlen=ERRORS_KEPT)

    def handle(self, tape: Tape) -> int:
        events = json.loads(tape.receive())
        self.errors.extend(event for event in events if event["level"] == "error")
        reply = json.dumps(Counter(event["host"] for event in events))
        return len(reply) + len(self.errors)
