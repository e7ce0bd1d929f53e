import re

import pytest

from tests.support.processes import Mode, python_command, run, run_python

SUITE = """
import functools, itertools, json, logging, warnings
import numpy
from epochalloc.testing import assert_no_leak

KEPT, numbers = [], itertools.count()

@functools.lru_cache(maxsize=3000)
def lookup(number):
    return str(number).ljust(5000)

def cycle():
    node = [bytearray(100_000)]
    node.append(node)

def test_leaks_much():
    assert_no_leak(lambda: KEPT.append(bytearray(55 << 20)))

def test_clean_after_a_leak():
    assert_no_leak(lambda: json.dumps(list(range(1000))))

def test_leaks_little():
    seen = {}
    assert_no_leak(lambda: seen.setdefault(next(numbers), "x"))

def test_leaks_seldom():
    assert_no_leak(lambda: next(numbers) % 100 or KEPT.append(bytearray(200_000)))

def test_leaks_arrays():
    KEPT.clear()
    assert_no_leak(lambda: KEPT.append(numpy.ones(100_000)))

def test_clean_cache():
    assert_no_leak(lambda: lookup(next(numbers)))

def test_clean_cycles():
    assert_no_leak(cycle)

def test_clean_logging():
    assert_no_leak(lambda: (logging.getLogger("shop").warning("slow"), warnings.warn("old")))
"""


@pytest.mark.parametrize("launched", [False, True], ids=["plain", "preloaded"])
def test_under_pytest(tmp_path, launched):
    (suite := tmp_path / "test_suite.py").write_text(SUITE)
    command = python_command(
        "import pytest; pytest.main()", Mode.PRELOADED if launched else Mode.PLAIN
    )
    options = "-rA", "--tb=line", "-vv", "--disable-plugin-autoload", "--rootdir", tmp_path
    summary = run(*command, suite, *options).stdout.partition("short test summary info")[2]
    outcomes = re.findall(r"^(PASSED|FAILED) \S+::test_(clean|leaks)", summary, re.M)
    assert outcomes == [("PASSED", "clean")] * 4 + [("FAILED", "leaks")] * 4
    assert summary.count("Held by test_suite.KEPT") >= 3
    assert re.search(r"Held by .*seen.*test_suite.py:24", summary)


def test_refuses_to_pass_when_it_cannot_see():
    code = "import epochalloc.testing; epochalloc.testing.assert_no_leak(list)"
    result = run_python(code, env={"PYTHONMALLOC": "debug"}, check=False)
    assert "cannot see Python's objects: PYTHONMALLOC" in result.stderr
