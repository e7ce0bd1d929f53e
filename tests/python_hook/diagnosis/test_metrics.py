"""The Prometheus collector, and the metrics command."""

import subprocess
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.python_hook.diagnosis.running import HOSTILE, command, refusal, running
from tests.support.processes import COMMAND, Mode, environment, observe

PROGRAM = '[b]<i>\\x1b"hung'


def values(text, name, by, **labels):
    """The values of the series of one name that have these labels, by their label `by`."""
    return {
        sample.labels.get(by): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    }


def test_the_collector_has_the_ledger_the_verdict_and_few_labels():
    code = """
        from prometheus_client import REGISTRY, generate_latest
        from epochalloc.prometheus import Collector
        REGISTRY.register(Collector())
        kept = []
        for number in range(300):
            with epochalloc.epoch(f"route {number % 100}"):
                kept.append(b"k" * (MIB + number))
        report(generate_latest().decode())
    """
    text = observe(code, Mode.PRELOADED)
    assert values(text, "epochalloc_live_bytes", "domain")["python"] > 300 << 20
    assert values(text, "epochalloc_epochs_total", None) == {None: 300}
    verdicts = values(text, "epochalloc_workers", "verdict")
    assert (verdicts["leak"], sum(verdicts.values()), len(verdicts)) == (1, 1, 9)
    survivors = values(text, "epochalloc_survivor_bytes", "label")
    assert len(survivors) == 17
    assert "(other)" in survivors


def test_workers_are_summed_by_program_unless_asked(hung, tmp_path):
    text = command("metrics").stdout
    assert "pid=" not in text
    assert values(text, "epochalloc_workers", "verdict", program=PROGRAM)["leak"] >= 1
    escaped = HOSTILE.replace("\x1b", "\\x1b").replace("\n", "\\n")
    assert escaped in values(text, "epochalloc_survivor_bytes", "label", program=PROGRAM)
    assert "\x1b" not in text

    command("metrics", "--per-process", "-o", tmp_path / "workers.prom")
    text = (tmp_path / "workers.prom").read_text()
    assert values(text, "epochalloc_epochs_total", "pid")[str(hung.pid)] >= 200
    assert "cannot write" in refusal("metrics", "-o", tmp_path / "missing" / "workers.prom")


@pytest.mark.parametrize(("prefix", "label"), [("job ", "job 0"), ("ray::", "ray::worker")])
def test_a_worker_that_renames_itself_keeps_its_series(prefix, label):
    code = f"""
        for number in range(3):
            ctypes.CDLL(None).prctl(15, b"{prefix}%d" % number, 0, 0, 0)
            serve(bursts, 2)
            epochalloc.diagnose()
    """
    with running(code) as worker:
        text = command("metrics", "--per-process").stdout
        assert f"{prefix}2" in command("top", worker.pid).stdout
    assert list(values(text, "epochalloc_epochs_total", "program", pid=str(worker.pid))) == [label]


def test_it_serves_them_on_loopback(hung):
    words = [*COMMAND, "metrics", "--per-process", "--listen", "0"]
    with subprocess.Popen(words, env=environment(), stdout=subprocess.PIPE, text=True) as server:
        try:
            port = server.stdout.readline().split()[-1]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            text = direct.open(f"http://127.0.0.1:{port}/metrics", timeout=60).read().decode()
            assert "cannot listen" in refusal("metrics", "--listen", port)
        finally:
            server.kill()
    assert str(hung.pid) in values(text, "epochalloc_resident_bytes", "pid")
