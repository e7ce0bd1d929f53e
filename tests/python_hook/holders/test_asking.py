"""Asking a worker from outside, and a worker that asks itself."""

import json
import os
import signal
import time

import pytest

from epochalloc._reader.family import family_of
from epochalloc._reader.snapshot import judge
from epochalloc._reader.workers import Worker, read_snapshot_file
from tests.python_hook.diagnosis.running import command, refusal, running
from tests.support.child import wait_until
from tests.support.processes import Mode, run_python

FILL = "kept = [b'x' * (1 << 20) for _ in range(40)]\nepochalloc.diagnose()"
PATH = "__main__.kept[...] -> bytes"
LEAK = "for _ in range(200):\n with epochalloc.epoch(): kept += [b'x' * 2**18]; time.sleep(0.005)"
READ = "sys.stdin.read()"
SOON_AT_REST = {"EPOCHALLOC_IDLE": "20ms"}


@pytest.mark.parametrize("mode", [Mode.PRELOADED, Mode.LATE])
def test_a_worker_that_is_blocked_in_a_read_answers(mode):
    with running(FILL, READ, SOON_AT_REST, mode) as process:
        time.sleep(0.3)
        assert f"MiB  {PATH}\n" in command("diagnose", process.pid, "--holders").stdout
        assert PATH not in command("diagnose", process.pid).stdout
        process.stdin.close()
        assert process.wait() == 0


def test_busy_workers_answer_after_a_fork():
    then = """
        import threading
        def churn():
            while True:
                scraps = [{"a": [number]} for number in range(1000)]
        if os.fork() == 0:
            os._exit(0)
        threading.Thread(target=churn).start()
        churn()
    """
    with running(FILL, then) as process:
        assert judge([Worker(process.pid).ask_for_holders(60)]).holders[0].path == PATH


def test_a_family_answers_though_a_child_has_ended_since_it_was_listed():
    then = """
        if (child := os.fork()) == 0:
            epochalloc.diagnose()
            print(os.getpid(), flush=True)
            time.sleep(600)
        os.waitpid(child, 0)
        print(flush=True)
        while True:
            bytearray(1 << 23)
            time.sleep(0.01)
    """
    with running(FILL, then) as process:
        child = int(process.stdout.readline())
        family = family_of(process.pid)
        os.kill(child, signal.SIGKILL)
        process.stdout.readline()
        assert len(family.snapshots) == 2
        assert [answer.pid for answer in family.find_holders(60)] == [process.pid]


def test_holders_reach_a_recording_and_its_page_as_text(tmp_path):
    code = """kept = type("<b>\\x1b", (bytes,), {})(1 << 25)\nepochalloc.diagnose()"""
    with running(code, READ) as process:
        shown = json.loads(command("diagnose", process.pid, "--holders", "--json").stdout)
        command("record", process.pid, "-o", tmp_path / "recording", "--duration", "0.01")
    assert shown["holders"][0]["path"] == "__main__.kept -> <b>\\x1b"
    command("report", tmp_path / "recording")
    assert "__main__.kept -&gt; &lt;b&gt;\\x1b" in (tmp_path / "recording.html").read_text()


def test_a_worker_that_keeps_the_gil_is_said_to():
    with running(FILL) as process:
        question = ("diagnose", process.pid, "--holders", "--wait=1")
        assert wait_until(lambda: "kept the GIL" in refusal(*question))


@pytest.mark.parametrize("name", ["EPOCHALLOC_HOLDERS", "EPOCHALLOC_IDLE"])
def test_a_setting_that_forbids_it_is_named_and_leaves_no_thread(name):
    with running(FILL, READ, SOON_AT_REST | {name: "off"}) as process:
        assert name in refusal("diagnose", process.pid, "--holders")
        wait_until(lambda: len(os.listdir(f"/proc/{process.pid}/task")) == 1)


def test_the_listening_thread_does_not_keep_a_process_alive():
    code = f"import ctypes, epochalloc\n{FILL}\nctypes.CDLL(None).pthread_exit(None)"
    assert run_python(code, Mode.PRELOADED, env=SOON_AT_REST, timeout=60).returncode == 0


def test_output_is_flushed_if_a_search_outlasts_the_programs_threads():
    # The fork stops the background thread while the search waits for the GIL.
    then = """
        import atexit, ctypes
        atexit.register(ctypes.CDLL(None).pthread_exit, None)
        holding_gil = ctypes.PyDLL(None)
        holding_gil.read(0, ctypes.create_string_buffer(1), 1)
        holding_gil.printf(b"buffered")
        if holding_gil.fork() == 0:
            holding_gil._exit(0)
    """
    code = f"sys.setswitchinterval(600)\nslow_to_walk = [[] for _ in range(10**6)]\n{FILL}"
    with running(code, then, {"PYTHONUNBUFFERED": None}) as process:

        def is_waiting_for_gil():
            return "kept the GIL" in refusal("diagnose", process.pid, "--holders", "--wait", "1")

        wait_until(is_waiting_for_gil)
        output, _ = process.communicate("\n", timeout=60)
    assert (process.returncode, output) == (0, "buffered")


@pytest.mark.parametrize(
    ("code", "env"),
    [
        (LEAK, {}),
        ("kept += [b'x' * (20 << 20) for _ in range(3)]", {"EPOCHALLOC_LIMIT": "80M"}),
    ],
    ids=["leaking", "near its limit"],
)
def test_a_killed_workers_snapshot_names_the_holder(tmp_path, code, env):
    def walked():
        files = [str(file) for file in tmp_path.iterdir() if file.stat().st_size > 1 << 18]
        return files and read_snapshot_file(files[0]).walks and files[0]

    env = env | {"EPOCHALLOC_HOLDERS": "auto", "EPOCHALLOC_SNAPSHOT_DIR": tmp_path}
    with running(f"kept = []; epochalloc.diagnose(); time.sleep(1)\n{code}", READ, env):
        file = wait_until(walked)
    diagnosis = json.loads(command("diagnose", file, "--holders", "--json").stdout)
    assert diagnosis["holders"][0]["path"] == PATH
