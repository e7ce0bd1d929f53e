"""The kernel refuses to release locked pages. They have to go back once they are unlocked."""

import resource

import pytest

from tests.support.child import MIB
from tests.support.processes import Mode, observe

# Under the 8 MiB that most systems let any process lock.
LOCKED_BYTES = 6 * MIB

pytestmark = pytest.mark.skipif(
    0 <= resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] < LOCKED_BYTES + MIB,
    reason="the limit on locked memory is too low",
)


@pytest.mark.parametrize("prompt", ["purge", "reuse"])
@pytest.mark.parametrize("size", [MIB // 16, LOCKED_BYTES, 80 * MIB])
def test_memory_freed_while_locked_goes_back_after_munlock(size, prompt):
    code = f"""
        from tests.alloc.hazards.worker import *
        size, locked = {size}, min({size}, {LOCKED_BYTES})
        blocks = [written(size) for _ in range({LOCKED_BYTES} // locked)]
        pages = [page for block in blocks for page in pages_of(block, locked)]
        assert all(mlock(block, locked) == 0 for block in blocks)
        for block in blocks:
            free(block)
        epochalloc.purge()
        assert munlockall() == 0

        def has_gone_back():
            return sum(map(is_resident, pages)) < len(pages) / 4

        if {prompt == "purge"}:
            epochalloc.purge()
            report(has_gone_back())
        else:
            for block in [written(size) for _ in blocks]:
                free(block)
            report(wait_until(has_gone_back, seconds=20))
    """
    assert observe(code, Mode.PRELOADED, env={"EPOCHALLOC_IDLE": "100ms"})
