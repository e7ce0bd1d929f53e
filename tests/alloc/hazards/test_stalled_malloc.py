"""Scanning the mappings and writing to disk can take any time, so malloc must do neither."""

import re

import pytest

from tests.alloc.hazards.running import finish, started, wait_for_grown_mapping

SLOW_FILE = re.compile(r"/proc/[\w/-]+/(?:maps|smaps|pagemap)\b|\.snapshot\b")
# Each line starts with the thread's ID, and shows descriptors with their paths.
STRACE = ("strace", "-f", "-y", "--seccomp-bpf", "-e", "trace=/^(open|p?read|p?write)")


@pytest.mark.parametrize("keeps_file", [False, True], ids=["defaults", "snapshot_dir"])
def test_the_thread_that_allocates_uses_no_slow_file(c_program, tmp_path, keeps_file):
    trace, folder = tmp_path / "trace", tmp_path / "snapshots"
    folder.mkdir()
    env = {"EPOCHALLOC_SNAPSHOT_DIR": folder if keeps_file else None}
    with started(*STRACE, "-o", trace, *c_program("busy_worker"), env=env) as worker:
        pid = worker.stdout.readline().strip()
        assert pid, "the worker did not start"
        wait_for_grown_mapping(worker, folder.iterdir if keeps_file else lambda: [pid])
        finish(worker)

    # What comes before the worker prints its PID is start-up.
    calls = trace.read_text().partition(f'"{pid}\\n"')[2].splitlines()
    uses = {(call.split()[0], name) for call in calls for name in SLOW_FILE.findall(call)}
    assert uses, "the trace shows no scan on any thread"
    assert {name for thread, name in uses if thread == pid} == set()
