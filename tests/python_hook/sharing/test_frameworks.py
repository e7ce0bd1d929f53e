"""Real DataLoader and gunicorn workers, forked from a parent that has loaded a table."""

import json
import sys

import pytest

from bench.prefork import sessions, table
from tests.python_hook.diagnosis.running import command
from tests.python_hook.sharing.watching import rows_of, total_in_metrics
from tests.support.child import wait_until
from tests.support.conda import with_packages
from tests.support.processes import environment, preload_library


def preloaded(records, **more):
    return environment({"LD_PRELOAD": preload_library(), "BENCH_RECORDS": records, **more})


def test_loaders_workers_copy_next_to_nothing_of_a_shared_list(tmp_path):
    python, env = with_packages("3.12", tmp_path, "torch")
    with sessions.loader(python, preloaded(1_000_000, BENCH_SHARE=1, **env)) as found:
        assert len(found["copied"]) == 4
        assert max(found["copied"].values()) < 0.02 * found["table_bytes"]


def test_without_that_they_are_said_to_copy_and_the_line_is_named():
    with sessions.loader(sys.executable, preloaded(1_000_000)) as found:
        pid, copied_bytes = found["copied"].popitem()

        def once_it_has_caught_up():
            diagnosis = json.loads(command("diagnose", pid, "--json").stdout)
            return diagnosis["sites"][0]["growth_bytes"] > 0.6 * copied_bytes and diagnosis

        diagnosis = wait_until(once_it_has_caught_up)
    site = diagnosis["sites"][0]
    assert (diagnosis["verdict"], site["file"]) == ("copied", table.__file__)
    assert site["source"].startswith("table = [")
    assert site["growth_bytes"] < 1.1 * copied_bytes
    assert diagnosis["growth_bytes_per_message"] > 0
    assert "epochalloc.share()" in diagnosis["advice"]


@pytest.mark.parametrize("pacer", ["1", "0"])
def test_gunicorns_collections_copy_nothing_unless_the_pacer_is_off(pacer):
    with sessions.service(sys.executable, preloaded(200_000, EPOCHALLOC_PACER=pacer)) as service:
        at_start = service.proportional_bytes()
        service.visit("/collect")
        now = service.proportional_bytes()
        assert now < 1.1 * at_start if pacer == "1" else now > 1.5 * at_start

        rows = rows_of(command("top", min(service.workers)).stdout)
        assert next(iter(rows)) == str(service.pid)
        assert rows.keys() == {str(service.pid), *map(str, service.workers), "Total"}
        assert rows["Total"][0] == pytest.approx(now, rel=0.05)
        assert total_in_metrics({service.pid, *service.workers}) == pytest.approx(now, rel=0.05)
