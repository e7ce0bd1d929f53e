"""record, and the page that report makes."""

import gzip
import json
import os
import re
import resource
import signal
import stat
import subprocess
from html.parser import HTMLParser

import pytest

from epochalloc._reader import UnreadableError, page, recording
from tests.python_hook.diagnosis.running import command, refusal, running
from tests.support.child import wait_until
from tests.support.processes import COMMAND, environment


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def recorded(hung, tmp_path_factory):
    file = tmp_path_factory.mktemp("recording") / "worker.jsonl"
    command("record", hung.pid, "-o", file, "--interval", "0.05", "--duration", "0.2")
    return file


def test_the_page_is_self_contained_and_keeps_names_text(recorded):
    assert stat.S_IMODE(recorded.stat().st_mode) == 0o600
    command("report", recorded)
    shown = Page(recorded.with_suffix(".jsonl.html").read_text())
    assert not {"script", "img", "link"} & set(shown.tags)
    assert not {"src", "href", "onerror"} & shown.attributes
    assert (shown.tags.count("polygon"), shown.tags.count("polyline")) == (4, 1)
    for words in (
        "Verdict: leak",
        "Survivors by age and label",
        "100 to 999 epochs",
        "<img src=x onerror=alert(1)>",
        "<script>alert(2)<.py:1",
        "kept.append(b'<b>' * size)",
        "[b]<i>",
    ):
        assert words in shown.text


def test_a_recording_opens_as_far_as_it_goes_wherever_it_is_cut(recorded, tmp_path):
    whole, file = recorded.read_bytes(), tmp_path / "cut"
    for length in range(1, len(whole) - 1, 97):
        file.write_bytes(whole[:length])
        points = len(re.findall(rb'{"point".*\n', whole[: length + 1]))
        if points == 0:
            with pytest.raises(UnreadableError, match="cut off"):
                recording.load(str(file))
            continue
        loaded = recording.load(str(file))
        assert len(loaded.points) == points
        assert "was cut off" in page.render(loaded)
    assert "was cut off" in command("report", file).stdout


def test_other_files_are_refused_and_none_is_overwritten(hung, recorded, tmp_path):
    file, before = tmp_path / "other", recorded.read_bytes()
    for contents, words in [
        (b"", "is empty"),
        (b"\x7fELF\xff\n", "neither a recording nor a snapshot"),
        (gzip.compress(before), "gzip"),
        (before.decode().encode("utf-16"), "UTF-16"),
        (before.replace(b'"version": 1', b'"version": 7'), "is in version 7"),
        (before + b"[" * 33 + b"]" * 33, "nested more than 32 deep"),
        (before + b"x" * (17 << 20), "16 MiB or more"),
    ]:
        file.write_bytes(contents)
        assert words in refusal("report", file)
    os.truncate(file, 5 << 30)
    assert "larger than 4 GiB" in refusal("report", file)
    assert "exists already" in refusal("record", hung.pid, "-o", recorded)
    assert "is the file being read" in refusal("report", recorded, "-o", recorded)
    assert "epochalloc report" in refusal("diagnose", recorded)
    assert recorded.read_bytes() == before


def test_a_recording_reads_the_same_however_it_was_saved(recorded, tmp_path):
    whole, file = recorded.read_bytes(), tmp_path / "saved"
    compact = [json.dumps(json.loads(line), separators=(",", ":")) for line in whole.splitlines()]
    for contents in (
        b"\n" + whole.replace(b"\n", b"\n \n"),
        b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n"),
        "\n".join(compact).encode(),
    ):
        file.write_bytes(contents)
        assert recording.load(str(file)) == recording.load(str(recorded))


def test_a_damaged_line_costs_only_itself(recorded, tmp_path):
    lines, file = recorded.read_bytes().splitlines(keepends=True), tmp_path / "damaged"
    file.write_bytes(b"".join([*lines[:3], b"{oops\n", *lines[3:]]))
    assert recording.load(str(file)).points == recording.load(str(recorded)).points
    assert "1 damaged line was passed over" in command("report", file).stdout


def test_a_report_that_fails_leaves_the_page_that_was_there(recorded, tmp_path):
    old = tmp_path / "page.html"
    old.write_text("the old page")
    old.chmod(0o644)
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))  # noqa: E731
    assert "File too large" in refusal("report", recorded, "-o", old, preexec_fn=limit)
    assert (old.read_text(), list(tmp_path.iterdir())) == ("the old page", [old])
    command("report", recorded, "-o", old)
    assert ("Verdict" in old.read_text(), stat.S_IMODE(old.stat().st_mode)) == (True, 0o644)


def test_the_page_keeps_the_peak_and_an_earlier_verdict_with_its_line(tmp_path):
    file = tmp_path / "worker.jsonl"
    then = """
        sys.stdin.readline()
        del worker
        serve(one_large_message, 600)
        epochalloc.diagnose()
        time.sleep(0.5)
    """
    with running("worker = serve(growing_log, 100); epochalloc.diagnose()", then) as worker:
        words = [*COMMAND, "record", str(worker.pid), "-o", file, "--interval", "0.05"]
        with subprocess.Popen(words, env=environment()):
            wait_until(lambda: file.exists() and b"diagnosis" in file.read_bytes())
            print(file=worker.stdin, flush=True)
    source = page.render(recording.load(str(file)))
    for words in ("and earlier leak", "log += entry", "Peak RSS", "Proportional"):
        assert words in Page(source).text
    assert 'class="verdict calm"' not in source


@pytest.mark.parametrize(("victim", "ending"), [("worker", "ended"), ("recorder", "was stopped")])
def test_recording_ends_whole(tmp_path, victim, ending):
    file = tmp_path / "worker.jsonl"
    with running("worker = serve(growing_log, 100)") as worker:
        words = [*COMMAND, "record", str(worker.pid), "-o", file, "--interval", "0.05"]
        with subprocess.Popen(words, env=environment()) as recorder:
            wait_until(lambda: file.exists() and b"diagnosis" in file.read_bytes())
            (worker if victim == "worker" else recorder).send_signal(signal.SIGTERM)
            assert recorder.wait(60) == 0
    assert ending in json.loads(file.read_text().splitlines()[-1])["end"]
