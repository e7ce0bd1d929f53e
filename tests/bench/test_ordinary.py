"""Programs from the generator take no more memory than under glibc. Time is not compared."""

import pytest

from bench.ordinary.__main__ import NATIVE_HABITS, Program
from bench.ordinary.habits import HABITS
from tests.support.processes import run_bench

SEEDS = (1, 5, 6, 7, 8, 12, 23, 27, 28, 35, 39)


def test_the_seeds_cover_every_habit():
    habits = {habit for seed in SEEDS for habit in Program.draw(seed).habits}
    assert habits == {*HABITS, *NATIVE_HABITS}


def test_none_is_worse_off():
    out = run_bench("ordinary", ",".join(map(str, SEEDS)), "--memory-only").stdout
    assert f"0 of {len(SEEDS)} programs are worse off" in out


def test_an_allocator_that_keeps_its_peak_is_found_out():
    result = run_bench("ordinary", "51", "--memory-only", "--allocator", "tcmalloc", check=False)
    assert result.returncode == 1
    assert "1 of 1 programs are worse off" in result.stdout


@pytest.mark.parametrize("seeds", ["9-3", "a", "1,,2", "0-999999999"])
def test_wrong_seeds_are_refused(seeds):
    result = run_bench("ordinary", seeds, check=False)
    assert result.returncode == 2
    assert "is not a number, or a range" in result.stderr
