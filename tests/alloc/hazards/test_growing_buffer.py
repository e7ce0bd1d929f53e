"""A large buffer that realloc copies exists twice for a moment, which can pass a memory limit."""

import pytest

from tests.support.child import MIB
from tests.support.processes import Mode, observe

# A buffer may be copied while it is still small.
MOST_EXCESS_BYTES = 96 * MIB

pytestmark = pytest.mark.parametrize("kind", ["Reallocated", "Bytearray"])


def test_it_never_exists_twice_and_goes_back_as_it_shrinks(kind):
    code = f"""
        from tests.alloc.hazards.buffers import *
        before, buffer = resident_bytes(), {kind}()
        excess = grow(buffer, 400 * MIB)
        intact, spare = [is_intact(buffer)], []
        for steps in (30, 2, 0):
            buffer.resize(steps)
            intact.append(is_intact(buffer))
            epochalloc.purge()
            spare.append(resident_bytes() - before - steps * STEP_BYTES)
        report([excess, intact, spare])
    """
    excess, intact, spare = observe(code, Mode.PRELOADED)
    assert all(intact)
    assert max(spare) < 16 * MIB
    assert excess < MOST_EXCESS_BYTES


def test_parent_and_child_each_grow_their_own_after_a_fork(kind):
    code = f"""
        from tests.alloc.hazards.buffers import *
        from tests.alloc.hazards.worker import in_child
        buffer = {kind}()
        grow(buffer, 140 * MIB)

        def grow_and_free():
            outcome = grow(buffer, 300 * MIB), is_intact(buffer)
            buffer.resize(0)
            return outcome

        report([in_child(grow_and_free), grow_and_free()])
    """
    for excess, intact in observe(code, Mode.PRELOADED):
        assert intact
        assert excess < MOST_EXCESS_BYTES
