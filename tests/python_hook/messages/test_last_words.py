"""What a killed worker leaves behind, with no setting but the limit."""

import json
import os
import signal
import stat
from pathlib import Path

import pytest

from epochalloc._reader import deaths
from tests.python_hook.diagnosis.running import command, refusal, running
from tests.support.child import MIB, wait_until
from tests.support.processes import Mode, python_command, run, run_python

DEFAULT_DIRECTORY = Path(f"/tmp/epochalloc-{os.geteuid()}")
SCRIPT = """
import os, sys, time, epochalloc
print(os.getpid(), flush=True)
for _ in range(20):
    with epochalloc.epoch("ping"):
        bytearray(100_000)
with epochalloc.epoch("upload"):
    parts = []
    for _ in range(int(sys.argv[1])):
        parts.append(b"top secret".ljust(4 << 20))
        time.sleep(0.005)
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def upload(tmp_path):
    """Runs the script until it is killed, and returns its PID and its log."""
    (script := tmp_path / "upload.py").write_text(SCRIPT)
    pids = []

    def upload(parts, mode=Mode.PRELOADED, wrapper=(), env=None):
        code = f"import runpy; runpy.run_path({str(script)!r})"
        env = {"EPOCHALLOC_SNAPSHOT_DIR": None} | (env or {})
        result = run(*wrapper, *python_command(code, mode), parts, env=env, check=False)
        assert result.returncode == -signal.SIGKILL
        pids.append(int(result.stdout))
        return pids[-1], result.stderr

    yield upload
    for file in (file for pid in pids for file in deaths.files(pid=pid)):
        file.unlink()


def assert_died_in_upload(pid, least_mib):
    found = json.loads(command("diagnose", pid, "--json").stdout)
    assert (found["verdict"], found["label"]) == ("message", "upload")
    assert found["sites"][0]["source"].startswith("parts.append(")
    assert found["sites"][0]["live_bytes"] > least_mib * MIB


def test_sigkill(upload, mode):
    pid, log = upload(90, mode, env={"EPOCHALLOC_LIMIT": "380M"})
    assert_died_in_upload(pid, 250)
    assert log.count("\n") == 1
    assert '"upload"' in log
    assert "upload.py:10" in log
    assert f"Process {pid} was killed" in command("top", "--once").stdout
    (file,) = deaths.files(pid=pid)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (file, file.parent)] == [0o600, 0o700]
    assert b"top secret" not in file.read_bytes()


@pytest.fixture
def cgroup():
    """A group of 300 MiB below this process's own."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        limit = {"memory": "memory.limit_in_bytes", "": "memory.max"}.get(controllers)
        group = Path(f"/sys/fs/cgroup/{controllers}{own}/epochalloc-test-{os.getpid()}")
        if limit and (group.parent / limit).exists() and os.access(group.parent, os.W_OK):
            group.mkdir()
            try:
                if (group / limit).exists():
                    (group / limit).write_text(str(300 * MIB))
                    yield group
                    return
            finally:
                group.rmdir()
    pytest.skip("no memory cgroup can be made here")


def test_real_oom_kill(upload, cgroup):
    pid, log = upload(1000, wrapper=["sh", "-c", f'echo $$ >{cgroup}/cgroup.procs; exec "$@"', "-"])
    assert_died_in_upload(pid, 200)
    assert '"upload"' in log


def test_a_directory_gives_its_dead(upload, tmp_path):
    env = {"EPOCHALLOC_SNAPSHOT_DIR": tmp_path}
    with running("serve(growing_log, 300); kept = bytearray(100 << 20)", env=env) as living:
        (file,) = wait_until(lambda: list(tmp_path.glob("*.snapshot")))
        assert "no snapshot of a worker that has died" in refusal("diagnose", tmp_path)
        pid, _ = upload(40, env=env)
        file.touch()
        assert json.loads(command("diagnose", tmp_path, "--json").stdout)["pid"] == pid
        assert living.poll() is None


@pytest.mark.parametrize(
    "code",
    [
        "kept = bytearray(200 << 20); time.sleep(1.2); assert files()",
        "kept = bytearray(200 << 20); time.sleep(1.2); assert files(); os._exit(0)",
        "kept = bytearray(200 << 20); time.sleep(1.2); assert files(); raise KeyboardInterrupt",
        "kept = bytearray(1 << 20); time.sleep(1.2); assert not files()",
    ],
    ids=["exit", "_exit", "Ctrl-C", "small"],
)
def test_nothing_is_left_otherwise(code, mode):
    prologue = f"""
import glob, os, time
print(os.getpid(), flush=True)
files = lambda: glob.glob(f"{DEFAULT_DIRECTORY}/epochalloc-{{os.getpid()}}-*")
"""
    result = run_python(prologue + code, mode, env={"EPOCHALLOC_SNAPSHOT_DIR": None}, check=False)
    assert "AssertionError" not in result.stderr
    assert not deaths.files(pid=int(result.stdout))


def test_a_pool_that_is_closed_leaves_nothing(tmp_path, mode):
    code = f"""
        import multiprocessing, os, time
        def work():
            kept = bytearray(200 << 20)
            time.sleep(1.2)
            return os.listdir({str(tmp_path)!r})
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply(work)
    """
    run_python(code, mode, env={"EPOCHALLOC_SNAPSHOT_DIR": tmp_path})
    assert not list(tmp_path.iterdir())


def test_a_worker_that_outlives_terminate_keeps_its_snapshot(tmp_path, mode):
    code = """
        import multiprocessing, os, signal, time
        def work():
            signal.signal(signal.SIGTERM, lambda *_: None)
            kept = bytearray(200 << 20)
            time.sleep(100)
        (worker := multiprocessing.get_context("fork").Process(target=work)).start()
        while not any(name.startswith(f"epochalloc-{worker.pid}-") for name in os.listdir()):
            time.sleep(0.05)
        time.sleep(1)
        worker.terminate()
        worker.kill()
        worker.join()
    """
    run_python(code, mode, env={"EPOCHALLOC_SNAPSHOT_DIR": tmp_path}, cwd=tmp_path)
    assert len(deaths.files(tmp_path)) == 1


def test_deaths_are_bounded_in_number(upload):
    DEFAULT_DIRECTORY.mkdir(0o700, exist_ok=True)
    planted = [
        DEFAULT_DIRECTORY / f"epochalloc-1-{ticks}999999999.snapshot" for ticks in range(1, 50)
    ]
    for file in planted:
        file.touch()
        os.utime(file, (0, 0))
    upload(40)
    left = len(deaths.files(DEFAULT_DIRECTORY))
    for file in planted:
        file.unlink(missing_ok=True)
    assert left <= 32
