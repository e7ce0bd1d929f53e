"""Compares the walk with a full collection of the same objects, in CPU time. It is not a test.

epochalloc run -- python tests/python_hook/holders/pause.py [MILLIONS ...]
"""

import gc
import sys
import time

from epochalloc import _native, diagnose


class Item:
    def __init__(self, value):
        self.value = value


def chain(count):
    head = None
    for _ in range(count):
        head = Item(head)
    return head


def garbage(count):
    for _ in range(count):
        item = Item(None)
        item.value = item


def torch_imported(_count):
    import torch

    return [torch.ones(1 << 16) for _ in range(100)]


SHAPES = {
    "lists": lambda count: [[] for _ in range(count)],
    "instances": lambda count: [Item(number) for number in range(count)],
    "records": lambda count: {number: {"tags": [str(number)]} for number in range(count // 2)},
    "chain": chain,
    "garbage": garbage,
}


def milliseconds(work):
    start = time.thread_time()
    work()
    return 1000 * (time.thread_time() - start)


def compare(name, make, count):
    kept = make(count)
    walk = min(milliseconds(_native.walk) for _ in range(2))
    note = diagnose(holders=True).holders_note.partition(" ms.")[2]
    collection = min(milliseconds(gc.collect) for _ in range(1 if kept is None else 2))
    figures = f"{walk:6.0f} ms {collection:6.0f} ms {walk / collection:5.2f}"
    print(f"{name:10} {count:>10,} {figures} {note}")


if __name__ == "__main__":
    gc.disable()
    print(f"{'':10} {'objects':>10} {'walk':>9} {'collect':>9} ratio")
    for millions in sys.argv[1:] or ("1", "10"):
        for name, make in SHAPES.items():
            compare(name, make, int(float(millions) * 1e6))
    compare("torch", torch_imported, 0)
