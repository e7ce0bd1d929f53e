"""A label follows its request through `await` and into thread pools."""

import json
import sys

import pytest

from tests.support.conda import VERSIONS, preloaded_python
from tests.support.processes import LAUNCHER, ROOT, Mode, run, run_python

SCENARIOS = "tests.python_hook.integrations.label_scenarios"


@pytest.mark.parametrize("version", VERSIONS)
def test_a_label_goes_with_its_task_on_every_version(version, tmp_path):
    python, env = preloaded_python(version, tmp_path)
    names = ["overlap", "outliving", "older_context", "interleaved", "native", "overwritten"]
    assert run(python, "-m", SCENARIOS, *names, env=env, cwd=ROOT).stderr == ""


def test_samples_count_under_the_route_that_made_them():
    left = json.loads(run(*LAUNCHER, sys.executable, "-m", SCENARIOS, "samples").stdout)
    routes = ("awaits", "plain", "executor", "innocent")
    found = [left.get(f"http:GET /{route}", 0) for route in routes]
    assert found == pytest.approx([40, 80, 120, 0], rel=0.25, abs=3)


def test_a_thread_pool_is_left_alone_until_the_package_is_imported():
    code = """
        import json, sys
        from concurrent.futures import ThreadPoolExecutor
        before = [hasattr(ThreadPoolExecutor.submit, "__wrapped__"), "epochalloc" in sys.modules]
        import epochalloc
        print(json.dumps([*before, hasattr(ThreadPoolExecutor.submit, "__wrapped__")]))
    """
    assert json.loads(run_python(code, Mode.PRELOADED).stdout) == [False, False, True]
