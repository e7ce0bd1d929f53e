"""Draws a program whose cycles own descriptors, and prints how many it had open at once.

usage: descriptors.py SEED plain|paced HABITS

HABITS is a JSON object that overrides what is drawn.
"""

import collections
import contextlib
import contextvars
import gc
import json
import os
import random
import resource
import sys
import threading
import time

# In both runs, because the number of old objects decides when a full collection is due.
import epochalloc

KIB = 1 << 10
MESSAGES = 1500


class Session:
    now_open = most_open = 0

    def __init__(self, size):
        self.me, self.payload = self, bytes(size)
        self.descriptor = os.dup(1)
        Session.now_open += 1
        Session.most_open = max(Session.most_open, Session.now_open)

    def __del__(self):
        os.close(self.descriptor)
        Session.now_open -= 1


class SlowCycle:
    """Makes a full collection so slow that the pacer's time budget allows no other."""

    def __init__(self):
        self.me = self

    def __del__(self):
        until = time.thread_time() + 0.2
        while time.thread_time() < until:
            pass


def make_garbage(kind, count):
    if kind == "tuples":
        nodes = []
        nodes += [(nodes, index) for index in range(count)]
        return nodes
    if kind == "contexts":
        nodes = [contextvars.copy_context() for _ in range(count)]
        nodes.append(nodes)
        return nodes
    nodes = [[] for _ in range(count)]
    nodes[0].append(nodes)
    return nodes


def main(seed, paced, overrides):
    rng = random.Random(seed)
    habits = {
        "window": rng.choice([1, 3, 10, 40]),
        "session_bytes": rng.choice([0, 0, 200 * KIB]),
        "garbage_bytes": rng.choice([0, 500 * KIB, 3000 * KIB]),
        "temporary_bytes": rng.choice([0, 20_000 * KIB]),
        "garbage_objects": rng.choice([3, 30, 300]),
        "old_objects": rng.choice([0, 100_000]),
        "thresholds": rng.choice([(700, 10, 10), (2000, 10, 10), (700, 10, 10**9), (100, 3, 3)]),
        "epochs": rng.choice(["none", "each", "each", "one", "idle"]),
        "threads": rng.choice([0, 0, 1, 3]),
        "garbage_kind": rng.choice(["lists", "tuples"]),
        "slow_full_collection": rng.choice([False, True]),
    } | overrides
    epoch = epochalloc.epoch if paced else contextlib.nullcontext
    each = epoch if habits["epochs"] == "each" else contextlib.nullcontext
    recent = collections.deque(maxlen=habits["window"])
    # The threads take turns in a fixed order, since the order changes what a collection promotes.
    turns = [threading.Lock() for _ in range(max(habits["threads"], 1))]
    for turn in turns:
        turn.acquire()

    def serve(index):
        with epoch() if habits["epochs"] == "one" else contextlib.nullcontext():
            for _ in range(MESSAGES // len(turns)):
                turns[index].acquire()
                with each():
                    recent.append(Session(habits["session_bytes"]))
                    bytes(habits["temporary_bytes"])
                    nodes = make_garbage(habits["garbage_kind"], habits["garbage_objects"])
                    nodes.append(bytes(habits["garbage_bytes"]))
                turns[(index + 1) % len(turns)].release()

    def wait_in_epoch():
        with epoch():
            threading.Event().wait()

    if habits["epochs"] == "idle":
        threading.Thread(target=wait_in_epoch, daemon=True).start()
    old = [[] for _ in range(habits["old_objects"])]
    gc.set_threshold(*habits["thresholds"])
    if habits["slow_full_collection"]:
        SlowCycle()
    gc.collect()
    before = [stats["collections"] for stats in gc.get_stats()]
    threads = [threading.Thread(target=serve, args=(index,)) for index in range(habits["threads"])]
    for thread in threads:
        thread.start()
    turns[0].release()
    for thread in threads:
        thread.join()
    if not threads:
        serve(0)
    made = [stats["collections"] - n for stats, n in zip(gc.get_stats(), before, strict=True)]
    print(json.dumps(habits | {"most_open": Session.most_open, "collections": made}))
    del old


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    main(int(sys.argv[1]), sys.argv[2] == "paced", json.loads(sys.argv[3]))
