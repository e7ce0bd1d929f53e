"""The order of a race, over workers that only record what they are asked."""

import pytest

from bench import BenchError
from bench.compare.figures import Race, Times
from bench.compare.replay import Replay


class FakeWorker:
    """Each message has checksum 0, and takes `seconds` and twice as much CPU time."""

    def __init__(self, name, log, seconds=1):
        self.name, self.log, self.nanoseconds = name, log, seconds * 10**9
        self.cpu_nanoseconds = 5 * 10**9

    def ask(self, command):
        if command == "next":
            self.log.append(self.name)
            self.cpu_nanoseconds += 2 * self.nanoseconds
        return {"start": [0], "next": [0, self.nanoseconds], "cpu": [self.cpu_nanoseconds]}[command]

    def join(self):
        pass


@pytest.mark.parametrize(
    ("messages", "order"),
    [(3, "ab" + "ba" + "ab"), (1001, ("aaaabbbb" + "bbbbaaaa") * 125 + "ab")],
    ids=["few", "many"],
)
def test_racers_take_short_turns_and_swap_places(messages, order):
    log = []
    race = Replay([0] * messages).race(FakeWorker("a", log), FakeWorker("b", log, seconds=3))
    assert "".join(log) == order
    assert race == Race(Times(messages, 2 * messages, 1), Times(3 * messages, 6 * messages, 3))


def test_a_racer_with_a_wrong_result_is_named():
    with pytest.raises(BenchError, match="b computed a different result"):
        Replay([0, 1]).race(FakeWorker("a", []), FakeWorker("b", []))
