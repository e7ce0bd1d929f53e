"""Real Celery workers, with a Redis of the test's own as broker and backend."""

import sys
import tempfile
from pathlib import Path

import pytest

from tests.python_hook.integrations.celery_app import Argument, make_app
from tests.python_hook.integrations.ways import switched_on
from tests.support.child import wait_until


@pytest.fixture
def worker(start):
    """Starts a worker, and returns a function that runs a task on it."""
    # A socket's path has to be short.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "redis")
        start("redis-server", "--port", 0, "--unixsocket", path, "--save", "")
        wait_until(path.exists)
        app = make_app(path)

        def worker(way, *options):
            start(
                *(
                    sys.executable,
                    "-m",
                    "celery",
                    "-A",
                    "tests.python_hook.integrations.celery_app",
                ),
                *("worker", "--concurrency=1", "--hostname=test@localhost", *options),
                *("--without-gossip", "--without-mingle", "--without-heartbeat"),
                env=switched_on(way) | {"REDIS_SOCKET": path, "C_FORCE_ROOT": 1},
            )
            return lambda name, *args: app.send_task(name, args).get(timeout=120)

        yield worker
        app.close()


@pytest.mark.parametrize(
    ("way", "pool"),
    [
        ("preloaded", "prefork"),
        ("setting", "prefork"),
        ("enable", "prefork"),
        ("preloaded", "solo"),
        ("preloaded", "threads"),
    ],
)
def test_each_task_is_an_epoch(worker, way, pool):
    run = worker(way, f"--pool={pool}")
    results = [run("look", Argument()) for _ in range(3)]
    with pytest.raises(KeyError, match="as asked"):
        run("fail")
    results.append(run("look", Argument()))
    assert [result["ended"] for result in results] == [0, 1, 2, 4]
    assert {(result["label"], result["hooked"]) for result in results} == {("celery:look", True)}
    assert (results[0]["frozen"] > 10_000) == (pool == "prefork")
    if pool == "prefork":
        assert run("unload") is True
        assert {result["label_on_arrival"] for result in results} == {"celery:look"}
        assert [result["arguments_alive"] for result in results[:3]] == [1, 1, 1]


def test_a_child_that_replaces_another_is_marked_too(worker):
    run = worker("preloaded", "--max-tasks-per-child=1")
    first, second = run("look", Argument()), run("look", Argument())
    assert first["pid"] != second["pid"]
    assert (second["label"], second["ended"]) == ("celery:look", 0)


def test_nothing_is_marked_unless_switched_on(worker):
    result = worker("off")("look", Argument())
    assert (result["label"], result["hooked"]) == (None, False)
