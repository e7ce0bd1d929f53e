"""The runner and the reading of its results, on small suites in real processes."""

import sys
import textwrap

import pytest

from tests.suites import inheritance, running
from tests.suites.catalogue import CPython, NumPy, select
from tests.suites.results import (
    FAILED,
    FAILED_SUBTEST,
    GLIBC,
    HUNG,
    PASSED,
    PRELOADED,
    SKIPPED,
    read_run,
)
from tests.suites.running import Runner
from tests.support.processes import ROOT, run


class OneFile(NumPy):
    def __init__(self, folder, code):
        self.path = folder / "test_sample.py"
        self.path.write_text(f"import os, time, pytest\n{textwrap.dedent(code)}")

    def arguments(self, module, report):
        options = ["--disable-plugin-autoload", "--rootdir", str(self.path.parent)]
        return ["pytest", *options, "--junit-xml", report, str(self.path)]


def runner_of(code, tmp_path, limit_seconds=120, **options):
    return Runner(OneFile(tmp_path, code), tmp_path / "results", limit_seconds, **options)


def test_each_side_is_on_its_own_allocator_and_only_glibc_is_kept(tmp_path):
    runner = runner_of(
        """
        def test_maps(): assert "libepochalloc" not in open("/proc/self/maps").read()
        def test_skip(): pytest.skip()
        """,
        tmp_path,
    )
    glibc, preloaded = (runner.run("sample", side, 1) for side in (GLIBC, PRELOADED))
    assert glibc.cases == {"test_sample.test_maps": PASSED, "test_sample.test_skip": SKIPPED}
    assert preloaded.cases == glibc.cases | {"test_sample.test_maps": FAILED}

    crashing = "def test_crash(): os.abort()"
    assert runner_of(crashing, tmp_path, resume=True).run("sample", PRELOADED, 1) == preloaded
    runner = runner_of(crashing, tmp_path)
    assert runner.run("sample", GLIBC, 1) == glibc
    assert runner.run("sample", PRELOADED, 1).fault == "ended with signal 6"


def test_the_real_suites_have_fingerprints_of_their_own():
    assert running.fingerprint(CPython()) != running.fingerprint(NumPy())


def test_kept_results_go_when_the_suite_changes(tmp_path, monkeypatch):
    kept = runner_of("", tmp_path).folder / GLIBC
    kept.mkdir()
    monkeypatch.setattr(sys, "version", "another")
    runner_of("", tmp_path)
    assert not kept.exists()


def test_a_hang_is_a_fault(tmp_path):
    runner = runner_of("time.sleep(600)", tmp_path, limit_seconds=0.5)
    assert runner.run("sample", PRELOADED, 1).fault == HUNG


def test_an_early_exit_is_a_fault(tmp_path):
    assert "did not finish" in runner_of("os._exit(0)", tmp_path).run("sample", GLIBC, 1).fault


def test_a_run_without_the_python_hooks_is_a_fault(tmp_path, monkeypatch):
    monkeypatch.setitem(running.ENVIRONMENT, "PYTHONMALLOC", "pymalloc")
    fault = runner_of("def test_nothing(): pass", tmp_path).run("sample", PRELOADED, 1).fault
    assert fault.startswith("epochalloc served ['malloc', 'arena'] before")


def test_children_on_the_wrong_allocator_are_named(monkeypatch):
    monkeypatch.setattr(inheritance, "LAUNCHER", ())
    monkeypatch.setattr(inheritance, "FLAGS", ["-I"])
    assert list(inheritance.children_amiss()) == [
        "preloaded: in a child started with -I, epochalloc served []"
    ]


def failed_regrtest_run(folder, log):
    files = {"log": log, "status": "2", "proof.json": "[[], []]", "report.xml": "<testsuites/>"}
    for name, text in files.items():
        (folder / name).write_text(text)
    return read_run(folder, GLIBC, CPython())


def test_a_module_that_loses_its_cases_is_a_fault(tmp_path):
    ending = "test_x failed (uncaught exception)\n"
    assert failed_regrtest_run(tmp_path, ending).cases == {"(the module)": FAILED}
    cut_short = failed_regrtest_run(tmp_path, f"test_a (test_x.A.test_a) ... ok\n{ending}")
    assert cut_short.fault == "stopped partway through its cases"


def test_failures_that_only_regrtests_log_has_are_read(tmp_path):
    (tmp_path / "sample.py").write_text(
        textwrap.dedent("""
        import unittest
        class Parts(unittest.TestCase):
            def test_each(self):
                for part in range(2):
                    with self.subTest(part=part): self.assertFalse(part)
        class Fixture(unittest.TestCase):
            @classmethod
            def setUpClass(cls): raise MemoryError
            def test_never(self): pass
        """)
    )
    log = run(sys.executable, "-m", "unittest", "sample", cwd=tmp_path, check=False).stderr
    assert failed_regrtest_run(tmp_path, log).cases == {
        "sample.Parts.test_each": FAILED,
        "sample.Parts.test_each (part=1)": FAILED_SUBTEST,
        "sample.Fixture.setUpClass": FAILED,
    }


def test_a_name_selects_the_parts_of_its_package():
    modules = ["test_os", "test_ossaudiodev", "test.test_os.test_posix", "numpy.fft.tests"]
    assert select(["test_os", "numpy.fft"], modules) == [modules[0], *modules[2:]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--suite", "numpy", "test_gc"], "no such module: 'test_gc'"), (["--jobs=0"], "1 or more")],
)
def test_bad_arguments_are_named(arguments, message):
    result = run(sys.executable, "-m", "tests.suites", *arguments, cwd=ROOT, check=False)
    assert result.returncode == 2
    assert message in result.stderr
