"""Steps as plain pickles: each tensor's storage is rebuilt through c10::alloc_cpu."""

import pickle
from collections.abc import Iterator

from bench.workloads.serving import Engine, schedule
from bench.workloads.tape import Frame, Tape


def frames(count: int) -> Iterator[Frame]:
    return (pickle.dumps(step, protocol=5) for step in schedule(count))


class Handler(Engine):
    def handle(self, tape: Tape) -> int:
        return self.execute(pickle.loads(tape.receive()))
