"""Whatever befalls the snapshot directory, the worker goes on, warns once, and recovers."""

import json
import textwrap

import pytest

from tests.support.processes import Mode, python_command, run, run_python

PRELUDE = """
from tests.python_hook.diagnosis.directory_faults import *
from tests.support.child import report
mount()
"""
REASONS = {
    "full": "it is full",
    "nearly_full": "it is full",
    "read_only": "it is not writable",
    "vanished": "there is no such directory",
}


@pytest.fixture
def worker(tmp_path):
    """Runs code, and returns what it reports and the reasons that its warnings give."""

    def worker(code):
        command = python_command(PRELUDE + textwrap.dedent(code), Mode.PRELOADED)
        # With no idle thread, nothing is published behind the test's back.
        env = {"EPOCHALLOC_SNAPSHOT_DIR": tmp_path / "snapshots", "EPOCHALLOC_IDLE": "off"}
        result = run("unshare", "--map-root-user", "--mount", *command, env=env)
        reasons = [line.rpartition(": ")[2] for line in result.stderr.splitlines()]
        return json.loads(result.stdout), reasons

    return worker


@pytest.mark.parametrize("fault", REASONS)
def test_a_fault_from_the_start_leaves_no_torn_file(worker, fault):
    code = f"""
        with {fault}():
            publish(50)
            during = epochs_in_files()
        publish()
        report([during, epochs_in_files()])
    """
    assert worker(code) == ([[], [51]], [REASONS[fault]])


@pytest.mark.parametrize(
    ("fault", "during", "reasons"),
    [
        ("full", [55], []),  # the file has all its room already
        ("read_only", [5], [REASONS["read_only"]]),
        ("vanished", [], [REASONS["vanished"]]),
    ],
)
def test_a_fault_that_comes_and_goes(worker, fault, during, reasons):
    code = f"""
        publish(5)
        with {fault}():
            publish(50)
            during = epochs_in_files()
        for _ in range(20):
            assert [publish()] == epochs_in_files()
            with {fault}():
                publish()
        report(during)
    """
    assert worker(code) == (during, reasons)


def test_room_for_one_slot_alone_keeps_a_whole_snapshot(worker):
    code = """
        publish(5)
        (file,) = DIRECTORY.iterdir()
        os.truncate(file, file.stat().st_size // 2)
        with nearly_full():
            publish(10)
            (during,) = epochs_in_files()
        publish()
        report([during >= 4, epochs_in_files()])
    """
    assert worker(code) == ([True, [16]], [REASONS["full"]])


def test_the_last_snapshot_outlasts_a_want_of_descriptors(worker):
    code = """
        publish(5)
        with out_of_descriptors():
            publish(10)
        (during,) = epochs_in_files()
        publish()
        report([during >= 5, epochs_in_files()])
    """
    assert worker(code) == ([True, [16]], ["no descriptor is free"])


@pytest.mark.parametrize(
    "damage",
    ["file.unlink()", "os.truncate(file, 0)", "file.unlink(); os.mkfifo(file)"],
)
def test_the_next_publication_mends_the_file(worker, damage):
    code = f"""
        publish(5)
        (file,) = DIRECTORY.iterdir()
        for _ in range(4):
            {damage}
            assert [publish()] == epochs_in_files()
        report(True)
    """
    assert worker(code) == (True, [])


def test_a_link_in_the_files_place_is_not_followed(worker):
    code = """
        publish(5)
        (file,) = DIRECTORY.iterdir()
        (other := VOLUME / "other").write_text("mine")
        for link in (os.symlink, os.link):
            file.unlink()
            link(other, file)
            assert [publish()] == epochs_in_files()
        report(other.read_text())
    """
    assert worker(code) == ("mine", [])


def test_an_exit_with_no_descriptor_free_removes_the_file(tmp_path):
    code = """
        from tests.python_hook.diagnosis.directory_faults import *
        DIRECTORY.mkdir()
        publish(5)
        assert epochs_in_files()
        with out_of_descriptors():
            os._exit(0)
    """
    run_python(code, Mode.PRELOADED, env={"EPOCHALLOC_SNAPSHOT_DIR": tmp_path / "snapshots"})
    assert list(tmp_path.rglob("*.snapshot")) == []
