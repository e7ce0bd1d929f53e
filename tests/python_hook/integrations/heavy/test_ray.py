"""Real Ray workers. But for the last test, only runtime_env brings epochalloc to them."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from bench.memory import has_loaded
from tests.python_hook.integrations.heavy.ray_node import cluster
from tests.support.processes import LAUNCHER, environment, observe, preload_library, run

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


def test_under_ray_start_the_daemons_keep_jemalloc_and_the_workers_get_epochalloc():
    driver = """
        import ray

        @ray.remote
        def look():
            from epochalloc import _native
            return [_native.open_label(), _native.serves_malloc()]

        report(ray.get(look.remote()))
    """
    with cluster(environment(), LAUNCHER) as (node, joining):
        assert observe(driver, env=joining) == ["ray:look", True]
        children = Path(f"/proc/{node.pid}/task/{node.pid}/children").read_text().split()
        pids = {Path(f"/proc/{pid}/comm").read_text().strip(): pid for pid in children}
        for daemon in (pids["raylet"], pids["gcs_server"]):
            assert has_loaded(daemon, "libjemalloc")
            assert not has_loaded(daemon, "libepochalloc")
