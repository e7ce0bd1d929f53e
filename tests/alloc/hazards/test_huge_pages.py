"""What the real kernel gives to blocks that are filled, and to those that are not."""

from pathlib import Path

import pytest

from tests.support.child import MIB
from tests.support.processes import Mode, observe

SWITCH = Path("/sys/kernel/mm/transparent_hugepage/enabled")
HOST = SWITCH.read_text() if SWITCH.exists() else "[never]"
HELPERS = """
        from bench.memory import bytes_in_status
        from tests.alloc.hazards.worker import *

        def huge_bytes():
            with open("/proc/self/smaps_rollup") as file:
                return bytes_in_status(file.read(), "AnonHugePages")

        def most_in_dense_messages(size):
            most = 0
            for _ in range(20):
                blocks = [written(size) for _ in range(4)]
                most = max(most, huge_bytes())
                for block in blocks:
                    free(block)
                epochalloc.purge()
            return most
"""


@pytest.mark.parametrize("size", [3 * MIB, 34 * MIB])
@pytest.mark.parametrize("setting", ["1", "0"])
def test_filled_blocks_get_them_where_the_host_and_the_setting_allow(size, setting):
    code = f"{HELPERS}\n        report(most_in_dense_messages({size}))"
    most = observe(code, Mode.PRELOADED, env={"EPOCHALLOC_HUGE_PAGES": setting})
    assert (most >= 2 * MIB) == (setting == "1" and "[never]" not in HOST)


def test_a_program_that_turns_to_sparse_blocks_loses_little():
    code = f"""{HELPERS}
        most_in_dense_messages(4 * MIB)
        before = resident_bytes()
        for _ in range(200):
            ctypes.memset(malloc(4 * MIB), 1, 1000)
        report([huge_bytes(), resident_bytes() - before])
    """
    huge, growth = observe(code, Mode.PRELOADED)
    assert huge <= 14 * MIB
    assert growth <= 18 * MIB
