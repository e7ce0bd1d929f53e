"""Costs, limits, last words and recycling, on real services with mixed traffic."""

import http.client
import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from epochalloc._reader import deaths, recording
from tests.python_hook.diagnosis.running import command
from tests.support.child import MIB, resident_bytes, wait_until

SERVERS = {
    "sync": ("uploads", "--worker-class=sync"),
    "gthread": ("uploads", "--threads=3"),
    "gevent": ("uploads", "--worker-class=gevent"),
    "uvicorn": ("async_uploads", "--worker-class=uvicorn_worker.UvicornWorker"),
}
DJANGO = {
    "django": ("django_uploads",),
    "async django": ("async_django_uploads", "--worker-class=uvicorn_worker.UvicornWorker"),
}
every_server = pytest.mark.parametrize("server", SERVERS.values(), ids=SERVERS)


def ask(*words):
    return json.loads(command(*words, "--json").stdout)


def assert_costliest(pid, label, count):
    def is_counted():
        return any(label in name and cost["count"] == count for name, cost in costs().items())

    def costs():
        return ask("costs", pid)["costs"]

    wait_until(is_counted)
    name, cost = next(iter(costs().items()))
    assert label in name
    assert cost["max_peak_bytes"] == pytest.approx(120 * MIB, rel=0.02)
    assert cost["sites"][0]["source"].startswith("pixels =")


def assert_kill_is_explained(service, pid, label):
    wait_until(lambda: resident_bytes(pid) > 400 * MIB)
    os.kill(pid, signal.SIGKILL)
    (file,) = wait_until(lambda: deaths.files(pid=pid))
    found = ask("diagnose", pid)
    wait_until(lambda: command("costs", service.pid, check=False).returncode == 0)
    assert ask("diagnose", service.pid)["killed_pids"] == [pid]
    assert next(iter(ask("costs", service.pid)["costs"].values()))["max_peak_bytes"] > 250 * MIB
    file.unlink()
    assert found["verdict"] == "message"
    assert found["label"].startswith(label)
    assert found["sites"][0]["source"].startswith("pixels =")


def assert_recycled_in_turn(service, log_in, holder):
    """Has both workers recycled while requests keep coming."""

    def is_done():
        log_in()
        retired = re.findall(r"recycling process (\d+)", service.log())
        assert sum(os.path.exists(f"/proc/{pid}") for pid in retired) <= 1
        return len(retired) >= 2

    wait_until(is_done, 120)
    lines = [line for line in service.log().splitlines() if "recycling process" in line]
    assert all(holder in line for line in lines)


def test_gunicorn_costs(gunicorn):
    service = gunicorn("uploads", "--workers=2", env={"EPOCHALLOC_LIMIT": "2G"})
    for mib in [8, 120, 16] * 4:
        for path, body in (("/pid", None), (f"/upload/{mib}", b"pixel")):
            assert service.request(path, body)[0] == 200
    assert_costliest(service.pid, "http:POST /upload/<int:mib>", 12)
    assert 10 <= ask("costs", service.pid)["capacity"]["workers"] <= 16


@every_server
def test_gunicorn_names_the_route_of_a_killed_worker(gunicorn, server):
    service = gunicorn(*server)
    pid = int(service.request("/pid")[1])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(service.request, "/upload/420?wait=100", b"pixel")
        assert_kill_is_explained(service, pid, "http:POST /upload/")


@pytest.mark.parametrize("server", DJANGO.values(), ids=DJANGO)
def test_django_is_measured_and_limited_by_route(gunicorn, server):
    service = gunicorn(*server, env={"EPOCHALLOC_MESSAGE_LIMIT": "100M"})
    before = service.request("/pid")
    for url, status in (("/upload/2000", 500), ("/upload/80", 200), ("/secret", 404)):
        assert service.request(url, b"pixel")[0] == status
    assert service.request("/pid") == before
    assert service.log().count('failing message "http:POST /upload/<int:mib>"') == 1
    counts = {"http:POST /upload/<int:mib>": 2, "http:GET /pid": 2, "http:POST": 1}
    wait_until(
        lambda: counts == {k: v["count"] for k, v in ask("costs", service.pid)["costs"].items()}
    )


@every_server
def test_gunicorn_survives_an_oversized_upload(gunicorn, server):
    service = gunicorn(*server, env={"EPOCHALLOC_MESSAGE_LIMIT": "100M"})
    before = service.request("/pid")
    for mib, status in ((2000, 500), (80, 200), (2000, 500)):
        assert service.request(f"/upload/{mib}", b"pixel")[0] == status
    assert service.request("/pid") == before
    wait_until(lambda: ask("costs", service.pid)["capacity"]["peak_bytes"] == 100 * MIB)
    assert service.log().count('failing message "http:POST /upload/') == 2


@every_server
def test_gunicorn_recycles_and_loses_no_request(gunicorn, server):
    service = gunicorn(*server, "--workers=2", env={"EPOCHALLOC_RECYCLE": "80M"})

    def log_in():
        assert service.request("/login")[0] == 200

    assert_recycled_in_turn(service, log_in, "uploads.SESSIONS[")


@pytest.mark.parametrize("server", ["gthread", "uvicorn"])
def test_recycling_loses_no_request_on_a_kept_connection(gunicorn, server):
    service = gunicorn(*SERVERS[server], "--workers=2", env={"EPOCHALLOC_RECYCLE": "80M"})

    def client():
        connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=120)
        while service.log().count("recycling process") < 2:
            connection.request("GET", "/login")
            assert int(connection.getresponse().read())
            time.sleep(0.03)

    with ThreadPoolExecutor(4) as pool:
        for future in [pool.submit(client) for _ in range(4)]:
            future.result()


def test_a_worker_that_starts_over_the_threshold_is_kept(gunicorn):
    service = gunicorn("uploads", env={"EPOCHALLOC_RECYCLE": "2M"})
    assert len({service.request("/login") for _ in range(20)}) == 1
    assert "will not be recycled: it starts with" in service.log()


def test_a_service_without_epochalloc_can_be_recorded(gunicorn, tmp_path):
    service = gunicorn("uploads", "--workers=2", launcher=())
    for _ in range(50):
        service.request("/login")
    command("record", service.pid, "-o", tmp_path / "before", "--duration=0.1")
    last = recording.load(str(tmp_path / "before")).points[-1]
    assert last.processes == 3
    assert last.kernel_bytes > 50 * MIB


def test_celery_costs_and_last_words(celery):
    worker = celery("--concurrency=1")
    for mib in [8, 120, 16] * 2:
        assert worker.send("render", mib).get(timeout=120) == mib // 4
        pid = worker.send("pid").get(timeout=120)
    assert_costliest(worker.pid, "celery:render", 6)
    worker.send("render", 420, 100).forget()
    assert_kill_is_explained(worker, pid, "celery:render")


@pytest.mark.parametrize("pool", ["prefork", "solo", "threads"])
def test_celery_survives_an_oversized_task(celery, pool):
    worker = celery("--concurrency=1", f"--pool={pool}", env={"EPOCHALLOC_MESSAGE_LIMIT": "100M"})
    before = worker.send("pid").get(timeout=120)
    with pytest.raises(MemoryError):
        worker.send("render", 2000).get(timeout=120)
    assert worker.send("render", 80).get(timeout=120) == 20
    assert worker.send("pid").get(timeout=120) == before
    assert 'failing message "celery:render"' in worker.log()
    assert "Process got" not in worker.log()


def test_celery_recycles_and_loses_no_task(celery):
    worker = celery("--concurrency=2", env={"EPOCHALLOC_RECYCLE": "60M"})
    assert_recycled_in_turn(worker, lambda: worker.send("login").get(timeout=120), "THUMBNAILS[")
