"""Programs for which a guess about their habits would be wrong, each beside itself under glibc."""

import sys

import pytest

from tests.support.child import MIB
from tests.support.processes import LAUNCHER, Mode, observe, run

PROGRAMS = {
    "keeps_one_field": """
        ids = []
        for _ in range(6):
            ids += [row[0] for row in [(n + 999, "x" * 400 + str(n)) for n in range(100_000)]]
    """,
    "waits_in_recv": """
        import socket, threading
        pairs = [socket.socketpair() for _ in range(100)]
        threads = [threading.Thread(target=ours.recv, args=(MIB,)) for ours, _ in pairs]
        for thread in threads:
            thread.start()
        for thread, (_, theirs) in zip(threads, pairs):
            theirs.send(b"hi")
            thread.join()
    """,
    "makes_sparse_tables": """
        import ctypes
        for size in [MIB // 2, 8 * MIB, 64 * MIB] * 3:
            tables = [bytes(size) for _ in range(256 * MIB // size)]
            for table in tables:
                ctypes.memset(id(table) + 100, 1, 1000)
            del tables, table
    """,
    "opens_files_and_compressors": """
        import bz2, zlib
        for _ in range(3):
            files = [open("/dev/null", "wb", buffering=MIB) for _ in range(200)]
            streams = [(zlib.compressobj(), bz2.BZ2Compressor()) for _ in range(50)]
            del files, streams
    """,
    "grows_a_buffer_in_each_thread": """
        import threading
        together = threading.Barrier(4)

        def work():
            for _ in range(4):
                buffer = bytearray()
                for _ in range(28):
                    buffer += b"x" * MIB
                    together.wait()

        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """,
    "has_many_threads": """
        import json, threading
        text = json.dumps([{"id": n, "body": "x" * (n * 41 % 3000)} for n in range(60)])
        together = threading.Barrier(500)

        def work():
            json.loads(text)
            together.wait()

        threads = [threading.Thread(target=work) for _ in range(500)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """,
}


def is_about(ours_bytes, glibc_bytes):
    return ours_bytes <= 1.15 * glibc_bytes + 12 * MIB


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_peak_is_about_glibcs(name):
    code = PROGRAMS[name] + '\n        report(status_bytes("VmHWM"))'
    assert is_about(observe(code, Mode.PRELOADED), observe(code))


def test_a_child_that_reads_one_column_copies_only_that():
    code = """
        from bench.memory import private_bytes
        from tests.alloc.hazards.worker import in_child, os
        ids, texts = zip(*((n + 999, "x" * 400 + str(n)) for n in range(200_000)))

        def copied():
            before = private_bytes(os.getpid())
            sum(ids)
            return private_bytes(os.getpid()) - before

        report(in_child(copied))
    """
    assert is_about(observe(code, Mode.PRELOADED), observe(code))


def test_threads_that_allocate_little_cost_little_and_exit_without_polling(c_program):
    command = c_program("threads_at_once")
    (peak_kib, sleeps), (glibc_kib, glibc_sleeps) = (
        map(int, run(*words).stdout.split()) for words in (command, command[-1:])
    )
    assert is_about(1024 * peak_kib, 1024 * glibc_kib)
    assert sleeps <= glibc_sleeps + 10 * 2000


def test_a_loop_that_doubles_two_buffers_stops_faulting(c_program):
    # The idle time is long, so that no page expires on a slow machine.
    faults = run(*c_program("doubles_two_buffers"), env={"EPOCHALLOC_IDLE": "60s"}).stdout
    assert int(faults) < 4000


@pytest.mark.parametrize("size", [400, 30_000, 10 * MIB])
@pytest.mark.parametrize("then", ["mmap.mmap(-1, 400 << 20)", "bytearray(400 << 20)"])
def test_what_was_freed_is_there_again_under_a_limit_on_address_space(size, then):
    code = f"""if True:
        import mmap
        for _ in range(3):
            blocks = [bytes({size}) for _ in range((300 << 20) // {size})]
            del blocks
        {then}
    """
    for launcher in (), LAUNCHER:
        run("prlimit", f"--as={500 * MIB}", *launcher, sys.executable, "-c", code)


@pytest.mark.parametrize("call", ["setrlimit(", "prlimit(0, "])
def test_what_was_freed_is_there_again_under_a_limit_that_is_set_afterwards(call):
    code = f"""if True:
        import mmap, resource
        for _ in range(3):
            blocks = [bytes(400) for _ in range((300 << 20) // 400)]
            del blocks
        resource.{call}resource.RLIMIT_AS, (500 << 20, 500 << 20))
        mmap.mmap(-1, 400 << 20)
    """
    for launcher in (), LAUNCHER:
        run(*launcher, sys.executable, "-c", code)
