"""Growth between frees that are scattered over full slabs, and so take the heap's slow path."""

import random

from tests.support.child import MIB


def old_objects():
    old = [float(number) for number in range(1_000_000)]
    random.Random(1).shuffle(old)
    return old


def grow_while_freeing(old, length=159):
    """Raises live memory by 4 MiB, and then frees what it made."""
    kept = None
    for _ in range(4 * MIB // (256 - 32)):
        kept = (kept, b"x" * length)  # 64 and 192 bytes
        old.pop()  # 32 bytes
    while kept:
        kept = kept[0]
