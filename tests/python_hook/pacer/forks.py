"""Scenarios: the pacer on either side of a fork."""

import gc
import os
import sys
import time

from epochalloc import epoch
from tests.python_hook.pacer.support import (
    MIB,
    Cycle,
    assert_old_garbage_is_collected,
    live_mib,
    scenario,
)


def private_mib():
    with open("/proc/self/smaps_rollup") as lines:
        return next(int(line.split()[1]) for line in lines if "Private_Dirty" in line) // 1024


def in_child(function):
    if (child := os.fork()) == 0:
        try:
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(0)
    os.waitpid(child, 0)


@scenario
def neither_side_of_a_fork_copies_the_objects_that_they_share():
    def grow():
        kept, before = [], private_mib()
        for _ in range(600):
            with epoch():
                kept.append(bytes(MIB))
                Cycle(MIB)
                time.sleep(0.002)
        assert private_mib() - before < 20
        assert live_mib() < 900

    # There are few objects for the collector, but one is on every page.
    table = [[str(10**11 + row + column) for column in range(60)] for row in range(30_000)]
    gc.collect()
    in_child(grow)
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.close(writer)
        os._exit(len(os.read(reader, 1)))
    grow()
    os.close(writer)
    os.waitpid(child, 0)
    del table


@scenario
def a_parent_whose_children_have_gone_gets_full_collections():
    table = [[] for _ in range(200_000)]
    gc.collect()
    in_child(int)
    assert_old_garbage_is_collected()
    del table


@scenario
def one_that_has_frozen_them_gets_full_collections():
    def serve():
        gc.freeze()
        assert_old_garbage_is_collected()

    table = [[] for _ in range(200_000)]
    in_child(serve)
    del table
