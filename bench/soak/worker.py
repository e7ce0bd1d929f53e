"""The soaked process: python -m bench.soak.worker ROUND_MESSAGES SPIKE_BYTES

For each line on standard input it runs a round, and prints the round's readings as a line of JSON.
It keeps none of them, so that its own memory has no reason to grow.
"""

import json
import os
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import epochalloc
from bench import memory
from bench.soak.messages import Handler, expect

BATCHES = 20  # in a round
THREADS = 4
BURST_SCALE = 40
MESSAGES_PER_BURST_MESSAGE = 20
# Once in so many rounds. The rest is long enough for the heap to release its cache and its thread.
ROUNDS_PER_SPIKE = 8
REST_SECONDS = 1.5


class Worker:
    def __init__(self, batch_messages: int) -> None:
        self.chance = random.Random(1)
        self.handler = Handler(self.chance)
        self.batch_messages = batch_messages

    def serve(self, count: int, seed: int, scale: int = 1) -> list[int]:
        """Each message's CPU time, which other threads and programs disturb less than wall time."""
        chance, times_ns = random.Random(seed), []
        for _ in range(count):
            began_ns = time.thread_time_ns()
            with epochalloc.epoch("message"):
                self.handler.handle(chance, scale)
            times_ns.append(time.thread_time_ns() - began_ns)
        return times_ns

    def seed(self) -> int:
        return self.chance.getrandbits(64)

    def plain(self) -> list[int]:
        return self.serve(self.batch_messages, self.seed())

    def burst(self) -> list[int]:
        count = -(-self.batch_messages // MESSAGES_PER_BURST_MESSAGE)
        return self.serve(count, self.seed(), BURST_SCALE) + self.plain()

    def threaded(self) -> list[int]:
        """New threads, and a fork while they are busy."""
        share = -(-self.batch_messages // THREADS)
        with ThreadPoolExecutor(THREADS) as pool:
            futures = [pool.submit(self.serve, share, self.seed()) for _ in range(THREADS)]
            self.fork(share)
            return [each for future in futures for each in future.result()]

    def fork(self, count: int) -> None:
        seed = self.seed()
        if child := os.fork():
            return expect(os.waitpid(child, 0)[1] == 0, "a forked child")
        try:
            self.serve(count, seed)
            os._exit(0)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)

    def spike(self, total_bytes: int) -> int:
        """One message that leaves this much to release. Returns how long its end took."""
        block_bytes = self.chance.choice([3000, 100_000, 8_000_000])
        with epochalloc.epoch("spike"):
            blocks = [b"x" * block_bytes for _ in range(total_bytes // block_bytes)]
            del blocks
            ending_ns = time.perf_counter_ns()
        return time.perf_counter_ns() - ending_ns

    def round(self) -> dict[str, float]:
        pid, times_ns, overheads = os.getpid(), [], []
        kinds = [self.plain] * 3 + [self.burst, self.threaded]
        for batch in range(BATCHES):
            times_ns += kinds[batch % len(kinds)]()
            overheads.append(memory.resident_bytes(pid) - epochalloc.stats().live_bytes)
        return {
            "messages": len(times_ns),
            "forks": BATCHES // len(kinds),
            "threads": BATCHES // len(kinds) * THREADS,
            "live_bytes": epochalloc.stats().live_bytes,
            "overhead_bytes": statistics.median(overheads),
            "mappings": memory.mapping_count(pid),
            "page_table_bytes": memory.page_table_bytes(pid),
            "p99_ns": statistics.quantiles(times_ns, n=100)[-1],
        }


def main(round_messages: int, spike_bytes: int) -> None:
    worker = Worker(-(-round_messages // BATCHES))
    for number, _ in enumerate(sys.stdin):
        spike_end_ns = worker.spike(spike_bytes) if number % ROUNDS_PER_SPIKE == 0 else 0
        readings = worker.round()
        pause_ns = max(spike_end_ns, epochalloc.stats().longest_pause_nanoseconds)
        print(json.dumps(readings | {"longest_pause_ns": pause_ns}), flush=True)
        if number % ROUNDS_PER_SPIKE == ROUNDS_PER_SPIKE // 2:
            time.sleep(REST_SECONDS)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
