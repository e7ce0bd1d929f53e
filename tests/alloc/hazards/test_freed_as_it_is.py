"""glibc unmaps some blocks when they are freed, so programs need not undo what they did to them."""

import pytest

from tests.support.child import MIB
from tests.support.processes import run

WAYS = ["read-only", "unreadable", "dontfork", "wipeonfork", "mlock", "mbind"]


@pytest.mark.parametrize("how", WAYS)
def test_nothing_reaches_the_next_block(c_program, how):
    # It maps a block of 32 MiB or more every time, and a smaller one until it has freed its like.
    for size, rounds in (40 * MIB, 10), (MIB // 4, 1), (5 * MIB, 1):
        run(*c_program("freed_as_it_is"), how, size, rounds)
