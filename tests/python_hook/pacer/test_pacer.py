"""The pacer, in real interpreters."""

import json
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.python_hook.diagnosis.running import command, running
from tests.python_hook.pacer import descriptors, scenarios, support
from tests.support.conda import VERSIONS, preloaded_python
from tests.support.processes import ROOT, Mode, observe, run, run_python

CYCLES = """
    from tests.python_hook.pacer.support import Cycle, gc
    gc.set_threshold(50_000)
    for _ in range(200):
        with epochalloc.epoch():
            Cycle(1 << 20)
"""
REPORT = """
    stats = epochalloc.stats()
    report([stats.collections, stats.live_bytes // MIB, epochalloc.install().pacer.reason])
"""


@pytest.fixture(scope="module", params=VERSIONS)
def interpreter(request, tmp_path_factory):
    return preloaded_python(request.param, tmp_path_factory.mktemp("packages"))


@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_scenario(interpreter, name):
    python, env = interpreter
    env = env | scenarios.SETTINGS.get(name, {})
    assert run(python, "-Wignore", "-m", scenarios.__name__, name, env=env, cwd=ROOT).stderr == ""


def compare_descriptors(interpreter, seed, most=1.2, **habits):
    python, env = interpreter
    plain, paced = (
        json.loads(run(python, descriptors.__file__, seed, mode, json.dumps(habits), env=e).stdout)
        for mode, e in (("plain", env | {"LD_PRELOAD": None}), ("paced", env))
    )
    assert paced["most_open"] <= most * plain["most_open"] + plain["window"], (plain, paced)
    for made, made_plainly in zip(paced["collections"], plain["collections"], strict=True):
        assert made >= 0.9 * made_plainly - 1, (plain, paced)


@pytest.mark.parametrize("part", range(4))
def test_no_more_descriptors_are_open_at_once_than_without_it(interpreter, part):
    python, _ = interpreter
    seed = int(run(python, "-c", "import sys; print(sys.version_info[1])").stdout) * 100 + part
    compare_descriptors(interpreter, seed)


@pytest.mark.parametrize(("kind", "count"), [("tuples", 1000), ("contexts", 80)])
def test_garbage_that_fills_free_lists_postpones_no_collection(interpreter, kind, count):
    compare_descriptors(
        interpreter,
        0,
        window=40,
        session_bytes=200 << 10,
        garbage_bytes=3000 << 10,
        temporary_bytes=0,
        garbage_objects=count,
        old_objects=0,
        thresholds=(700, 10, 10),
        epochs="each",
        threads=0,
        garbage_kind=kind,
        slow_full_collection=True,
    )


def test_a_tiny_threshold_at_most_doubles_the_open_descriptors(interpreter):
    # The worst draw known: the threshold is 100, and CPython's own full collection comes later.
    compare_descriptors(interpreter, 1400, most=2, garbage_kind="lists", slow_full_collection=True)


def test_a_program_that_never_imports_the_package_is_paced_and_loads_none_of_it():
    code = """
        import gc, sys
        gc.set_threshold(50_000)
        for _ in range(500):
            cycle = [b"x" * (1 << 20)]
            cycle.append(cycle)
        with open("/proc/self/status") as lines:
            print(*(line.split()[1] for line in lines if line.startswith("VmHWM")))
        assert not [name for name in sys.modules if name.startswith("epochalloc")]
    """
    for env in {}, {"EPOCHALLOC_INTEGRATIONS": "0"}:
        assert int(run_python(code, Mode.PRELOADED, env=env).stdout) < 100_000
    assert int(run_python(code, Mode.PRELOADED, env={"EPOCHALLOC_PACER": 0}).stdout) > 500_000


def test_what_the_programs_callback_holds_is_flushed_at_exit(interpreter):
    python, env = interpreter
    code = """if True:
        import gc, os
        class Log:
            def __call__(self, phase, info): pass
        gc.callbacks.append(log := Log())
        log.file = open(os.dup(1), "w")
        log.file.write("flushed")
    """
    assert run(python, "-Wignore", "-c", code, env=env).stdout == run(python, "-c", code).stdout


def test_it_starts_with_the_interpreter(interpreter):
    python, env = interpreter
    code = "import gc; print(len(gc.callbacks))"
    late = {"LD_PRELOAD": None, "EPOCHALLOC_INTEGRATIONS": 1}
    assert {run(python, "-c", code, env=env | more).stdout for more in ({}, late)} == {"1\n"}


def test_it_leaves_the_incremental_collector_alone(tmp_path):
    python, env = preloaded_python("3.14.2", tmp_path)
    code = "import epochalloc, gc; print(epochalloc.install().pacer.reason, gc.get_threshold())"
    output = run(python, "-c", code, env=env).stdout
    assert "incremental" in output
    assert output.endswith("(2000, 10, 0)\n")


def test_it_is_on_wherever_objects_are_hooked(mode):
    collections, live_mib, reason = observe(CYCLES + REPORT, mode)
    assert (collections >= 10, live_mib < 32, reason) == (True, True, None)


def test_it_starts_when_the_hook_is_installed_after_the_first_epoch():
    code = """
    with epochalloc.epoch():
        epochalloc.install()
    """
    assert observe(code + CYCLES + REPORT)[0] >= 10


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"EPOCHALLOC_PACER": "0"}, "EPOCHALLOC_PACER"),
        ({"EPOCHALLOC_PACER": ' "Off" '}, "EPOCHALLOC_PACER"),
        ({"PYTHONMALLOC": "pymalloc"}, "hook"),
        ({"EPOCHALLOC_DISABLE": "1"}, "EPOCHALLOC_DISABLE"),
    ],
)
def test_when_it_is_off_it_says_why_and_touches_nothing(env, words):
    code = CYCLES + "    assert gc.callbacks == []" + REPORT
    collections, _, reason = observe(code, Mode.PRELOADED, env=env)
    assert collections == 0
    assert words in reason


def test_it_stays_off_if_the_gc_module_has_been_tampered_with():
    code = """
        import gc
        gc.get_threshold = lambda: (1, 2, 3)
        import epochalloc
        print(epochalloc.install().pacer.reason)
    """
    assert "replaced" in run(sys.executable, "-c", f"if True:{code}").stdout


def test_tensors_count():
    code = """
        import gc, torch
        from tests.python_hook.pacer.support import Cycle
        gc.set_threshold(50_000)
        most = 0
        for _ in range(100):
            with epochalloc.epoch():
                Cycle().pixels = torch.ones(MIB // 2)
            most = max(most, epochalloc.stats().domains["torch"].live_bytes)
        report(most // MIB)
    """
    assert observe(code, Mode.PRELOADED) <= 20


def test_near_the_limit_it_tries_harder():
    code = """
        from tests.python_hook.pacer.support import Cycle, gc
        gc.set_threshold(50_000)
        kept = []
        for _ in range(200):
            with epochalloc.epoch():
                kept.append(b"k" * MIB)
        most = epochalloc.stats().live_bytes
        start = most
        for _ in range(100):
            with epochalloc.epoch():
                Cycle(MIB)
            most = max(most, epochalloc.stats().live_bytes)
        report((most - start) // MIB)
    """
    near = observe(code, Mode.PRELOADED, env={"EPOCHALLOC_LIMIT": "250M"})
    far = observe(code, Mode.PRELOADED, env={"EPOCHALLOC_LIMIT": "off"})
    assert near <= 4 < 8 < far


def test_cycles_that_keep_holding_much_are_named_from_outside(tmp_path):
    lines = Path(support.__file__).read_text().splitlines()
    with running(CYCLES + "    epochalloc.diagnose()") as worker:
        diagnosis = json.loads(command("diagnose", "--json", worker.pid).stdout)
        text = command("diagnose", worker.pid).stdout
        metrics = command("metrics", "--per-process").stdout
        command("record", worker.pid, "-o", tmp_path / "recording", "--duration", "0.1")
    site = diagnosis["cycle_site"]
    assert "self.me, self.payload =" in lines[site["line"] - 1]
    (finding,) = (each for each in diagnosis["findings"] if each["code"] == "cycles")
    assert "Break the cycle" in finding["advice"]
    assert site["source"] in text
    command("report", tmp_path / "recording", "-o", tmp_path / "page.html")
    assert site["source"] in (tmp_path / "page.html").read_text()

    values = {
        sample.name: sample.value
        for family in text_string_to_metric_families(metrics)
        for sample in family.samples
        if sample.labels.get("pid") == str(worker.pid)
    }
    assert values["epochalloc_collections_total"] >= 10
    assert values["epochalloc_collected_bytes_total"] > 150 << 20
    longest = values["epochalloc_longest_collection_seconds"]
    assert 0 < longest < values["epochalloc_collection_seconds_total"]


def test_a_worker_without_cycles_is_not_told_of_any():
    code = """
        kept = []
        for _ in range(200):
            with epochalloc.epoch():
                kept.append(bytes(MIB))
        report(epochalloc.diagnose().as_dict())
    """
    diagnosis = observe(code, Mode.PRELOADED)
    assert diagnosis["cycle_site"] is None
    assert "cycles" not in diagnosis["summary"]
