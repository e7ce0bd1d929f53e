"""One command, given the master's PID, diagnoses a whole service."""

import json
import re
from pathlib import Path

import pytest

from epochalloc._reader import recording
from tests.python_hook.diagnosis.running import command
from tests.python_hook.diagnosis.test_metrics import values
from tests.support.child import wait_until

FOLDER = Path(__file__).parent


def diagnose(pid, *options):
    return json.loads(command("diagnose", pid, "--json", *options).stdout)


def shop_traffic(shop, rounds, leaks=True):
    for number in range(rounds):
        for path in ("/health", f"/items/{number}", *[f"/report/c{number}"] * leaks):
            assert shop.request(path)[0] == 200


def test_gunicorn(gunicorn, tmp_path):
    shop = gunicorn("shop", "--workers=3")
    shop_traffic(shop, 400)
    found = diagnose(shop.pid, "--holders")
    assert (found["verdict"], found["label"]) == ("leak", "http:GET /report/<customer>")
    assert found["growth_bytes_per_message"] == pytest.approx(500_000, rel=0.3)
    (holder,) = (each for each in found["holders"] if "REPORTS" in each["path"])
    assert holder == found["holders"][0]
    assert holder["live_bytes"] == pytest.approx(400 * 500_000, rel=0.3)
    assert "REPORTS[customer] =" in found["sites"][0]["source"]
    assert found["counts"][-1] | {"growth": 0} == {
        "name": "bytes objects",
        "count": 400,
        "growth": 0,
    }
    assert {each["pid"] for each in found["processes"]} == {shop.pid, *shop.children()}

    text = command("metrics").stdout
    # The service's head is this process, if an earlier test has made it publish.
    assert re.search(r'^epochalloc_services.*verdict="leak"} [1-9]', text, re.M)
    assert values(text, "epochalloc_workers", "verdict", program="gunicorn")["leak"] >= 1

    command("record", shop.pid, "-o", tmp_path / "shop.jsonl", "--duration=0.1")
    recorded = recording.load(str(tmp_path / "shop.jsonl"))
    assert (recorded.program, recorded.diagnosis.verdict) == ("gunicorn", "leak")
    total = sum(each["proportional_bytes"] for each in found["processes"])
    assert recorded.points[-1].kernel_bytes == pytest.approx(total, rel=0.1)


def test_a_healthy_service_that_preloads_is_steady(gunicorn):
    shop = gunicorn("shop", "--workers=2", "--preload")
    shop_traffic(shop, 200, leaks=False)
    found = diagnose(shop.pid, "--holders")
    assert [finding["code"] for finding in found["findings"]] == ["steady"]


def test_celery_children_that_also_copy(celery):
    worker = celery("--concurrency=3", env={"WITH_TABLE": 1})
    results = [worker.send("audit") for _ in range(12)]
    results += [worker.send(name) for _ in range(300) for name in ("price", "thumbnail")]
    for result in results:
        result.get(timeout=120)
    wait_until(lambda: len(diagnose(worker.pid)["findings"]) > 1)
    found = diagnose(worker.pid, "--holders")
    assert (found["verdict"], found["label"]) == ("leak", "celery:thumbnail")
    assert "copied" in [finding["code"] for finding in found["findings"]]
    holder = found["holders"][0]
    assert holder["path"].endswith("tasks.THUMBNAILS[...] -> bytes")
    assert (holder["site"]["file"], holder["site"]["function"]) == (
        str(FOLDER / "tasks.py"),
        "thumbnail",
    )
