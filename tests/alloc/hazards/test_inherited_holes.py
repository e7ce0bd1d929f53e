"""A child that allocates between its parent's blocks makes the kernel copy the pages they share."""

import pytest

from tests.support.child import MIB
from tests.support.processes import Mode, observe


def test_a_child_that_makes_python_objects_copies_little(mode):
    code = """
        import gc
        import epochalloc
        from tests.alloc.hazards.worker import in_child

        def private_bytes():
            with open("/proc/self/smaps_rollup") as file:
                return 1024 * int(file.read().partition("Private_Dirty:")[2].split()[0])

        def serve():
            before, kept = private_bytes(), []
            for request in range(200):
                words = [f"{request:08}{n:08}" for n in range(4000)]
                kept[request % 50 * 40 : request % 50 * 40 + 40] = words[::100]
            epochalloc.purge()  # cached pages are private too, but no copies
            return private_bytes() - before

        vocabulary = [f"{n:016}" for n in range(900_000)][::3]
        gc.collect()
        gc.freeze()
        report(in_child(serve))
    """
    assert observe(code, mode) < 6 * MIB


@pytest.mark.parametrize("size", [32, 200, 1000, 3000])
def test_a_child_keeps_its_blocks_off_the_pages_that_it_shares(size):
    code = f"""
        from tests.alloc.hazards.worker import *
        size, count = {size}, min(24 * MIB // {size}, 90_000)

        def pages_under(blocks):
            return set().union(*(pages_of(block, size) for block in blocks))

        blocks = [written(size) for _ in range(count)]
        for block in blocks[1::3] + blocks[2::3]:
            free(block)
        shared = pages_under(blocks[::3])

        def share_written():
            own = [written(size) for _ in range(count // 2)]
            return len(shared & pages_under(own)) / len(shared)

        report(in_child(share_written))
    """
    assert observe(code, Mode.PRELOADED) < 0.05
