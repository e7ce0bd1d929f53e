"""Freeing a block twice in a row stops the program, even if the first free flushed a cache."""

import pytest

from tests.support.child import MIB
from tests.support.processes import run

# Each count is meant to overflow a thread's cache of that size, and to empty a page.
BATCHES = {16: 600, 1024: 300, 8192: 300, 16_384: 140, 40_000: 70, MIB // 4: 40, 2 * MIB: 20}


@pytest.mark.parametrize("who_frees", ["owner", "thread", "heir"])
@pytest.mark.parametrize("domain", ["malloc", "python"])
def test_it_is_caught_at_every_position_in_a_batch(c_program, domain, who_frees):
    missed, reports = {}, {}
    for size, count in BATCHES.items():
        result = run(*c_program("double_free"), domain, who_frees, size, count)
        if result.stdout:
            missed[size] = result.stdout.split()
        reports[size] = sum("double free" in line for line in result.stderr.splitlines())
    assert missed == {}
    assert reports == BATCHES
