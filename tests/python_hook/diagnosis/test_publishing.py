"""What a process publishes: who can read it, what survives, and what it must leave alone."""

import json
import os
import signal
import stat
from pathlib import Path

import pytest

from epochalloc._reader.snapshot import judge
from epochalloc._reader.workers import MEMFD_LINK, Worker
from tests.python_hook.diagnosis import workers
from tests.python_hook.diagnosis.running import command, refusal, running
from tests.support.child import wait_until
from tests.support.processes import Mode, run_python

LEAK = "worker = serve(growing_log, 400)"
PRELUDE = "from tests.python_hook.diagnosis.workers import *; import os\n"


def memfds(pid):
    return [link for link in Path(f"/proc/{pid}/fd").iterdir() if os.readlink(link) == MEMFD_LINK]


def labels_of(pid):
    return {group.label for group in judge([Worker(pid).snapshot()]).survivors}


def test_a_small_program_gains_no_descriptor_or_file(tmp_path):
    env = {"EPOCHALLOC_SNAPSHOT_DIR": tmp_path}
    with running("for _ in range(100_000): bytes(1000)", env=env) as process:
        assert memfds(process.pid) == []
        assert list(tmp_path.iterdir()) == []


def test_it_is_private_small_and_holds_no_contents():
    code = """
        kept = []
        for _ in range(100):
            with epochalloc.epoch():
                kept.append(b"top secret" * 50_000)
    """
    with running(code) as process:
        (memfd,) = memfds(process.pid)
        assert stat.S_IMODE(memfd.stat().st_mode) == 0o600
        assert memfd.stat().st_size < 512 << 10
        assert b"secret" not in memfd.read_bytes()


def test_the_last_snapshot_explains_a_kill(tmp_path):
    env = {"EPOCHALLOC_SNAPSHOT_DIR": tmp_path}
    with running(LEAK, env=env) as process:
        process.send_signal(signal.SIGKILL)
    (file,) = tmp_path.iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "died after slow growth" in command("diagnose", process.pid, env=env).stdout
    diagnosis = json.loads(command("diagnose", file, "--json").stdout)
    assert (diagnosis["verdict"], diagnosis["pid"]) == ("leak", process.pid)
    assert diagnosis["sites"][0]["line"] == workers.site_line(workers.growing_log)
    command("report", file, "-o", tmp_path / "page.html")
    assert "Verdict: leak" in (tmp_path / "page.html").read_text()

    whole = file.read_bytes()
    for contents, words in [
        (whole[:1000], "is cut off"),
        (b"", "is cut off"),
        (whole[:16] + b"\x63" + whole[17:], "version of the format"),
        (whole[:100] + bytes(len(whole) - 100), "is damaged"),
    ]:
        file.write_bytes(contents)
        assert words in refusal("stats", file)


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)", "os.execv('/bin/true', ['true'])"])
def test_a_process_that_ends_by_itself_leaves_no_file(tmp_path, ending):
    code = f"{PRELUDE}{LEAK}\nassert os.listdir({str(tmp_path)!r})\n{ending}"
    run_python(code, Mode.PRELOADED, env={"EPOCHALLOC_SNAPSHOT_DIR": tmp_path})
    assert list(tmp_path.iterdir()) == []


def test_a_missing_directory_gets_one_warning(tmp_path):
    env = {"EPOCHALLOC_SNAPSHOT_DIR": tmp_path / "missing"}
    (warning,) = run_python(PRELUDE + LEAK, Mode.PRELOADED, env=env).stderr.splitlines()
    assert f"{tmp_path}/missing: there is no such directory" in warning


def test_a_limit_on_file_size_does_not_kill(tmp_path):
    code = f"""{PRELUDE}import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
{LEAK}
print(epochalloc.diagnose().verdict)"""
    result = run_python(code, Mode.PRELOADED, env={"EPOCHALLOC_SNAPSHOT_DIR": tmp_path})
    assert result.stdout == "leak\n"


def test_a_descriptor_that_the_program_takes_over_is_left_alone(tmp_path):
    code = f"""
        worker = serve(growing_log, 50)
        os.closerange(2, 100)
        os.close(0)
        own = os.open({str(tmp_path / "own")!r}, os.O_RDWR | os.O_CREAT)
        for number in range(3, 100):
            os.dup2(own, number)
        os.close(own)
        resume(worker, 200)
        assert all(os.fstat(number).st_size == 0 for number in range(3, 100))
        assert [os.dup(1), os.dup(1)] == [0, 2]
    """
    with running(code, env={"EPOCHALLOC_IDLE": "off"}) as process:
        assert Worker(process.pid).snapshot().stats.epochs_ended > 150


def test_a_forked_child_publishes_its_own_and_not_its_parents():
    then = """
        if (child := os.fork()) == 0:
            resume(worker, 300, "child")  # enough to show in a publication that lags
            print(os.getpid(), flush=True)
        sys.stdin.read()
    """
    with running("worker = serve(growing_log, 100, 'parent')", then) as parent:
        child = int(parent.stdout.readline())
        assert len(memfds(child)) == 1
        assert "child" in labels_of(child)
        assert "child" not in labels_of(parent.pid)


def test_a_reader_never_sees_a_torn_snapshot_even_of_a_stopped_writer():
    # Asking publishes at once, so this writer does little else.
    then = "while True: resume(worker, 1); epochalloc._native.take_snapshot()"
    with running("worker = serve(bounded_cache, 50)", then) as process:
        worker, seen = Worker(process.pid), set()

        def read_enough():
            process.send_signal(signal.SIGSTOP)
            snapshots = [worker.snapshot()]
            process.send_signal(signal.SIGCONT)
            for snapshot in [*snapshots, worker.snapshot()]:
                assert snapshot.history[-1].epochs == snapshot.stats.epochs_ended
                seen.add(snapshot.stats.epochs_ended)
            return len(seen) >= 40

        wait_until(read_enough)
