"""stats, diagnose and top read a worker from outside, even a hung one."""

import gzip
import json
import os
import pty
import select
import signal
import subprocess

import pytest
from google.protobuf import empty_pb2, unknown_fields

from epochalloc._printable import size
from epochalloc._reader import workers
from epochalloc.cli import top
from tests.python_hook.diagnosis.running import HOSTILE, command, refusal, running
from tests.support.child import wait_until
from tests.support.processes import COMMAND, Mode, environment


def test_stats_add_up_and_agree_with_the_kernel(hung):
    stats = json.loads(command("stats", hung.pid, "--json").stdout)
    assert (stats["version"], stats["pid"]) == (1, hung.pid)
    assert 200 <= stats["epochs_ended"] <= 300
    assert stats["domains"]["python"]["live_bytes"] > stats["epochs_ended"] * 300_000
    parts = ("live", "cached", "fragmented", "metadata")
    assert sum(stats[f"{part}_bytes"] for part in parts) == stats["resident_bytes"]
    # The kernel's figure is of now, and so includes what leaked after the last snapshot.
    since = (300 - stats["epochs_ended"]) * 300_000
    assert stats["resident_bytes"] + since == pytest.approx(stats["rss_bytes"], rel=0.1)
    text = command("stats", hung.pid).stdout
    assert "fragmented" in text
    assert "\x1b" not in text


def test_diagnose_names_the_line_and_keeps_labels_text(hung):
    diagnosis = json.loads(command("diagnose", hung.pid, "--json").stdout)
    site = diagnosis["sites"][0]
    assert (diagnosis["verdict"], site["line"], site["label"]) == ("leak", 1, HOSTILE)
    text = command("diagnose", hung.pid).stdout
    assert "leak: Live memory grows by 29" in text
    assert "kept.append(b'<b>' * size)" in text
    assert "\\x1b[31m\\x0a" in text
    assert "\x1b" not in text


def fields_of(message):
    """Google's parser, with no schema: the values of each field, by its number."""
    fields = {}
    for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message)):
        fields.setdefault(field.field_number, []).append(field.data)
    return fields


def test_samples_export_as_pprof(hung, tmp_path):
    command("diagnose", hung.pid, "--pprof", tmp_path / "heap.pb.gz")
    profile = fields_of(gzip.decompress((tmp_path / "heap.pb.gz").read_bytes()))
    texts = [text.decode() for text in profile[6]]
    by_id = lambda messages: {item[1][0]: item for item in map(fields_of, messages)}  # noqa: E731
    assert [texts[fields_of(kind)[1][0]] for kind in profile[1]] == ["inuse_objects", "inuse_space"]

    largest = max(map(fields_of, profile[2]), key=lambda sample: sample[2][1])
    blocks, held = largest[2]
    assert held / blocks == pytest.approx(300_000, rel=0.4)
    assert HOSTILE in [texts[fields_of(label)[2][0]] for label in largest[3]]
    line = fields_of(by_id(profile[4])[largest[1][0]][4][0])
    assert line[2] == [1]
    assert texts[by_id(profile[5])[line[1][0]][4][0]].endswith("alert(2)<.py")


def test_top_lists_workers_with_a_total(hung):
    with running("worker = serve(bursts, 200)") as sound:
        lines = command("top").stdout.splitlines()
    rows = {line.split()[0]: line for line in lines}
    assert '[b]<i>\\x1b"hung' in rows[str(hung.pid)]
    assert rows[str(hung.pid)].split()[-1] == "leak"
    assert rows[str(sound.pid)].split()[-1] == "steady"
    assert "Total" in rows


def test_top_is_live_in_a_terminal_and_restores_it(hung):
    ours, theirs = pty.openpty()
    env = environment({"TERM": "xterm", "COLUMNS": "80", "LINES": "200"})
    screen = bytearray()

    def shows(part, times):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 1 << 16))
        return screen.count(part) >= times

    with subprocess.Popen(
        [*COMMAND, "top", "--interval", "0.2"],
        stdout=theirs,
        env=env,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as top:
        try:
            wait_until(lambda: shows(b"%d" % hung.pid, 3))
            top.send_signal(signal.SIGINT)
            wait_until(lambda: shows(b"\x1b[?1049l", 1))
            assert top.wait() == 0
        finally:
            top.kill()
            os.close(ours)
            os.close(theirs)


def test_a_dead_pid_is_said_to_be():
    with running("") as process:
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert "is not running" in refusal("stats", process.pid)
    assert f"process {process.pid} is not running" in refusal("diagnose", process.pid)


def test_a_process_without_epochalloc_is_told_from_one_that_has_not_published():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=environment()) as plain:
        assert "does not use epochalloc" in refusal("stats", plain.pid)
    with running("", mode=Mode.LATE, env={"EPOCHALLOC_DIAGNOSIS": "0"}) as quiet:
        assert "has published nothing" in refusal("stats", quiet.pid)


def test_a_reused_pid_is_not_taken_for_the_process(hung):
    worker = workers.Worker(hung.pid)
    worker._start_ticks -= 1  # as if it had been made for an earlier holder of the PID
    with pytest.raises(workers.EndedError, match="another has reused its PID"):
        worker.snapshot()


def test_a_directory_stands_for_its_newest_snapshot(tmp_path):
    assert "holds no snapshot" in refusal("diagnose", tmp_path)
    for _ in range(2):
        code = "kept = b'k' * (100 * MIB); epochalloc.diagnose()"
        with running(code, env={"EPOCHALLOC_SNAPSHOT_DIR": tmp_path}) as killed:
            pass
    result = command("diagnose", tmp_path, "--json")
    assert json.loads(result.stdout)["pid"] == killed.pid
    assert "newest of 2" in result.stderr


def test_gibibytes_show_the_growth_of_a_few_mebibytes():
    assert [top._short(mib << 20) for mib in (2, 279, 1000, 1440, 1445)] == [
        *("2.000M", "279.0M", "1000M", "1.406G", "1.411G")
    ]
    assert size(1445 << 20) == "1.411 GiB"


def test_a_file_that_is_no_snapshot_is_refused(tmp_path):
    (tmp_path / "notes").write_text("not a snapshot")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "packed").write_bytes(gzip.compress(b"epochalloc-snap"))
    assert "gzip" in refusal("stats", tmp_path / "packed")
    assert "is not an epochalloc snapshot" in refusal("stats", tmp_path / "notes")
    assert "is not a regular file" in refusal("stats", tmp_path / "pipe")
    (tmp_path / "huge").write_bytes(b"epochalloc-snap\n")
    os.truncate(tmp_path / "huge", 1 << 36)
    assert "larger than 1 MiB" in refusal("stats", tmp_path / "huge")
    assert "No such file" in refusal("diagnose", tmp_path / "missing")
