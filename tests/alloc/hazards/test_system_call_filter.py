"""A hardened systemd unit is killed at its first system call outside @system-service."""

import signal
import sys

from tests.alloc.hazards.running import finish, started, wait_for_grown_mapping
from tests.support.processes import python_command, run

FILTERED = (sys.executable, "-m", "tests.alloc.hazards.system_service")

PYTHON_WORKER = """
    import mmap, os, select, sys, epochalloc
    from concurrent.futures import ThreadPoolExecutor

    def handle_message(size):
        with epochalloc.epoch("message"):
            return len([str(n) for n in range(2000)]) + len(b"x" * size)

    leaked = []
    with ThreadPoolExecutor(3) as pool:
        while not select.select([sys.stdin], [], [], 0.005)[0]:
            list(pool.map(handle_message, [100, 50_000, 1 << 20]))
            leaked.append(mmap.mmap(-1, 256 << 10, mmap.MAP_PRIVATE))
            leaked[-1].write(bytes(256 << 10))

    child = os.fork()
    buffer = bytearray()
    while len(buffer) < 96 << 20:
        buffer += bytes(8 << 20)
    del buffer
    handle_message(1 << 20)
    epochalloc.diagnose(), epochalloc.stats(), epochalloc.purge()
    sys.exit(child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def check_survival(command, folder):
    with started(*FILTERED, *command, env={"EPOCHALLOC_SNAPSHOT_DIR": folder}) as worker:
        wait_for_grown_mapping(worker, folder.iterdir)
        finish(worker)


def test_the_filter_kills_a_process_that_calls_mincore():
    code = "import ctypes; print('started', flush=True); ctypes.CDLL(None).mincore(0, 0, 0)"
    result = run(*FILTERED, *python_command(code), check=False)
    assert (result.returncode, result.stdout) == (-signal.SIGSYS, "started\n"), result.stderr


def test_a_c_worker_survives_and_is_diagnosed(c_program, tmp_path):
    check_survival([*c_program("busy_worker"), "everything"], tmp_path)


def test_a_python_worker_survives_and_is_diagnosed(mode, tmp_path):
    check_survival(python_command(PYTHON_WORKER, mode), tmp_path)


def test_a_filter_that_is_older_than_close_range_is_survived(c_program):
    with started(*c_program("old_filter"), env={"EPOCHALLOC_IDLE": "1h"}) as program:
        assert finish(program) == "3 threads\n"
