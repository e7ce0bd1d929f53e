"""The program's descriptors are its own: a file that we opened in the background could take one."""

from tests.alloc.hazards.running import finish, started, wait_for_grown_mapping

# Each line starts with the thread's ID.
STRACE = ("strace", "-f", "--seccomp-bpf", "-e", "trace=/^(open|prctl)")


def test_open_returns_the_lowest_free_descriptor(c_program):
    with started(*c_program("reused_descriptors")) as program:
        assert finish(program) == "0\n"


def test_the_background_thread_opens_no_file(c_program, tmp_path):
    trace, folder = tmp_path / "trace", tmp_path / "snapshots"
    folder.mkdir()
    command = (*STRACE, "-o", trace, *c_program("busy_worker"), "everything")
    with started(*command, env={"EPOCHALLOC_SNAPSHOT_DIR": folder}) as worker:
        wait_for_grown_mapping(worker, folder.iterdir)
        finish(worker)

    calls = [line.split(maxsplit=1) for line in trace.read_text().splitlines()]
    background = {thread for thread, call in calls if '"epochalloc-idle"' in call}
    assert background
    assert [call for thread, call in calls if thread in background and "open" in call] == []
