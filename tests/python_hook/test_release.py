"""A Python worker's memory goes back to the kernel: at an epoch's end, and when it idles."""

import subprocess

import pytest

from tests.python_hook.pymem import FREE_THREADED
from tests.support.child import MIB, resident_bytes, wait_until
from tests.support.processes import environment, observe, python_command

# With so large a budget, only idling can release anything.
ONLY_WHEN_IDLE = {"EPOCHALLOC_RETAIN": "4G", "EPOCHALLOC_IDLE": "200ms"}


def test_an_epoch_releases_its_message_and_keeps_its_survivors(mode):
    code = """
        import pickle
        payload = pickle.dumps([{"id": n, "text": str(n) * 30} for n in range(200_000)])
        epochalloc.purge()
        before, survivors = resident_bytes(), []
        for _ in range(3):
            with epochalloc.epoch():
                message = pickle.loads(payload)
                peak = resident_bytes()
                survivors += message[::2000]
                del message
        intact = survivors == [{"id": n, "text": str(n) * 30} for n in range(0, 200_000, 2000)] * 3
        report([peak - before, resident_bytes() - before, intact])
    """
    peak, rest, intact = observe(code, mode, env={"EPOCHALLOC_RETAIN": "0"})
    assert intact
    assert peak > 50 * MIB
    assert FREE_THREADED or rest < peak / 8


@pytest.mark.parametrize("forked", [False, True], ids=["worker", "forked-worker"])
@pytest.mark.parametrize("env", [{}, ONLY_WHEN_IDLE], ids=["defaults", "large-budget"])
def test_one_huge_message_then_a_blocked_fetch(mode, forked, env):
    code = f"""
        import os, sys, epochalloc
        from tests.python_hook.pymem import cache_memory
        from tests.support.child import MIB, resident_bytes, status_bytes
        cache_memory(16 * MIB)  # the parent has idle work of its own at the fork
        if {forked} and os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
        start = resident_bytes()
        for line in epochalloc.epochs(sys.stdin):
            cache_memory(300 * MIB)
            print(os.getpid(), start, status_bytes("VmHWM"), flush=True)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(python_command(code, mode), env=environment(env), **pipes) as worker:
        print("message", file=worker.stdin, flush=True)
        pid, start, peak = map(int, worker.stdout.readline().split())
        assert peak > start + 250 * MIB
        wait_until(lambda: resident_bytes(pid) < start + 8 * MIB)
    assert worker.returncode == 0


def test_blocks_freed_while_their_thread_sleeps_are_released(mode):
    code = """
        import ctypes, queue, threading
        from tests.python_hook.pymem import Family, HOOKED
        family, made = Family(HOOKED[-1]), queue.Queue()
        blocks = (ctypes.c_void_p * 250_000)(*range(250_000))
        def produce():
            for n in range(len(blocks)):
                blocks[n] = ctypes.memset(family.malloc(400), 1, 400)
            made.put(resident_bytes())
            threading.Event().wait()
        threading.Thread(target=produce, daemon=True).start()
        peak = made.get()
        for block in blocks:
            family.free(block)
        report(wait_until(lambda: resident_bytes() < peak - 85 * MIB))
    """
    assert observe(code, mode, env=ONLY_WHEN_IDLE)


def test_fork_sees_no_thread_of_ours(mode):
    # From 3.12 on, os.fork() warns if the kernel counts a second thread just after the call.
    code = """
        import os, warnings
        from tests.python_hook.pymem import cache_memory
        def threads():
            return len(os.listdir("/proc/self/task"))
        before, after = [], []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(30):
                with epochalloc.epoch():
                    cache_memory(8 * MIB)
                before.append(threads())
                if os.fork() == 0:
                    os._exit(0)
                after.append(threads())
                os.wait()
        report([max(before), max(after), [str(warning.message) for warning in caught]])
    """
    env = {"EPOCHALLOC_RETAIN": "4G", "EPOCHALLOC_IDLE": "600s"}
    assert observe(code, mode, env=env) == [3, 1, []]
