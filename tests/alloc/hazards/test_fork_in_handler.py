"""A program may fork from a signal handler that has interrupted the allocator."""

import platform

import pytest

from tests.alloc.hazards.running import finish, started


@pytest.mark.parametrize("child", ["exits", "returns"])
@pytest.mark.parametrize("idle", [None, "off"], ids=["background_thread", "idle_off"])
def test_neither_process_hangs_or_hands_a_block_out_twice(c_program, idle, child):
    with started(*c_program("fork_in_handler"), child, env={"EPOCHALLOC_IDLE": idle}) as program:
        threaded_rounds = int(finish(program))
    assert idle == "off" or threaded_rounds > 0


def test_the_child_gets_no_lock_that_another_thread_held(c_program):
    with started(*c_program("fork_in_handler"), "returns", "among threads") as program:
        assert int(finish(program)) > 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it steps by x86-64's trap flag")
def test_a_child_forked_at_any_instruction_of_a_message_measures_the_next(c_program):
    with started(*c_program("fork_at_each_step"), env={"EPOCHALLOC_IDLE": "off"}) as program:
        assert int(finish(program)) > 200
