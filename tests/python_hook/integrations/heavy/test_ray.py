"""Real Ray workers. The driver and the node run without epochalloc: runtime_env alone brings it."""

import json
import shlex
import sys

import pytest

from tests.support.processes import LAUNCHER, preload_library, run

WAYS = ["launcher", "preloaded", "setting"]


@pytest.fixture(scope="module")
def found():
    runtime_envs = {
        "off": {},
        "launcher": {"py_executable": shlex.join([*LAUNCHER, sys.executable])},
        "preloaded": {"env_vars": {"LD_PRELOAD": preload_library()}},
        "setting": {"env_vars": {"EPOCHALLOC_INTEGRATIONS": "1"}},
    }
    job = "tests.python_hook.integrations.heavy.ray_job"
    result = run(sys.executable, "-m", job, json.dumps(runtime_envs), timeout=900)
    assert "epochalloc:" not in result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def summary(results):
    return [(result["label"], result["ended"]) for result in results]


@pytest.mark.parametrize("way", WAYS)
def test_each_task_is_an_epoch(found, way):
    tasks = found[way]["tasks"]
    for index, task in enumerate(tasks):
        # Ray may replace a worker between two tasks.
        earlier = [other for other in tasks[:index] if other["pid"] == task["pid"]]
        assert (task["label"], task["ended"], task["hooked"]) == ("ray:look", len(earlier), True)
    first, second = summary(found[way]["generator"])
    assert (first[0], first) == ("ray:stream", second)
    assert "as asked" in found[way]["error"]


@pytest.mark.parametrize("way", WAYS)
def test_each_call_of_an_actor_is_an_epoch(found, way):
    assert summary(found[way]["actor"]) == [
        ("ray:Counter.look", 1),  # __init__ was the first
        ("ray:Counter.look", 2),
        ("ray:Counter.static", 3),
        ("ray:Counter.stream", 4),
        ("ray:Counter.stream", 4),
    ]


@pytest.mark.parametrize("way", WAYS)
def test_an_async_actors_calls_overlap(found, way):
    assert summary(found[way]["async actor"]) == [
        ("ray:Server.wait", 2),
        ("ray:Server.open", 1),
        ("ray:Server.stream", 3),
        ("ray:Server.stream", 3),
    ]


def test_nothing_is_marked_unless_switched_on(found):
    results = [*found["off"]["tasks"], *found["off"]["actor"], *found["off"]["async actor"]]
    assert {(x["label"], x["ended"], x["hooked"]) for x in results} == {(None, 0, False)}
