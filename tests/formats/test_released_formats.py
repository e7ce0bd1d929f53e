"""Files that a release has stored open in every later one.

Release 0.1.0 wrote the files of version 1, from a worker that keeps 100,000 bytes a request. They
must never be remade: a new version of a format gets a new file beside them.
"""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from tests.support.processes import COMMAND, run

FOLDER = Path(__file__).parent
STORED_STATS = {
    "pid": 14145,
    "program": "python3",
    "rss_bytes": 61_034_496,
    "live_bytes": 58_809_408,
    "cached_bytes": 0,
    "fragmented_bytes": 1_257_312,
    "metadata_bytes": 635_288,
    "resident_bytes": 60_702_008,
    "outside_bytes": 536_480,
    "peak_live_bytes": 58_973_424,
    "peak_resident_bytes": 60_702_008,
    "budget_bytes": 1_536_000,
    "epochs_ended": 559,
    "domains": {
        "malloc": {"live_bytes": 14_880},
        "python": {"live_bytes": 58_794_528},
        "torch": {"live_bytes": 0},
    },
}


@pytest.fixture
def snapshot(tmp_path):
    path = tmp_path / "version-1.snapshot"
    path.write_bytes(gzip.decompress((FOLDER / "version-1.snapshot.gz").read_bytes()))
    return path


@pytest.fixture
def recording(tmp_path):
    return shutil.copy(FOLDER / "version-1.recording", tmp_path)


def test_stats_reads_a_snapshot(snapshot):
    stats = json.loads(run(*COMMAND, "stats", "--json", snapshot).stdout)
    assert {name: stats.pop(name) for name in STORED_STATS} == STORED_STATS
    assert stats.pop("has_died")
    del stats["processes"], stats["version"], stats["unix_seconds"]
    # The rest were 0 in that worker, or have been appended since.
    assert stats == dict.fromkeys(stats, 0)
    assert "56.1 MiB" in run(*COMMAND, "stats", snapshot).stdout


def test_diagnose_reads_a_snapshot(snapshot):
    diagnosis = json.loads(run(*COMMAND, "diagnose", "--json", snapshot).stdout)
    assert diagnosis["verdict"] == "leak"
    assert diagnosis["growth_bytes_per_message"] == pytest.approx(100_000, rel=0.1)
    site = diagnosis["sites"][0]
    assert (site["file"], site["line"], site["function"]) == ("/srv/app/worker.py", 9, "handle")
    assert site["label"] == "request"
    assert "worker.py:9" in run(*COMMAND, "diagnose", snapshot).stdout


def test_a_snapshot_of_version_2_has_its_holder_and_its_later_figures(tmp_path):
    path = tmp_path / "version-2.snapshot"
    path.write_bytes(gzip.decompress((FOLDER / "version-2.snapshot.gz").read_bytes()))
    diagnosis = json.loads(run(*COMMAND, "diagnose", "--json", "--holders", path).stdout)
    assert diagnosis["verdict"] == "leak"
    assert diagnosis["holders"][0]["path"] == "__main__.CACHE[...] -> bytes"
    stats = json.loads(run(*COMMAND, "stats", "--json", path).stdout)
    assert stats["collections"] > 0
    assert stats["proportional_bytes"] >= stats["private_bytes"] > 60_000_000


def test_a_snapshot_of_version_3_has_its_costs_and_its_fatal_message(tmp_path):
    path = tmp_path / "version-3.snapshot"
    path.write_bytes(gzip.decompress((FOLDER / "version-3.snapshot.gz").read_bytes()))
    diagnosis = json.loads(run(*COMMAND, "diagnose", "--json", path).stdout)
    assert (diagnosis["verdict"], diagnosis["label"]) == ("message", "upload")
    assert (diagnosis["sites"][0]["file"], diagnosis["sites"][0]["line"]) == (
        "/srv/app/worker.py",
        6,
    )
    cost = json.loads(run(*COMMAND, "costs", "--json", path).stdout)["costs"]["request"]
    assert (cost["count"], cost["median_peak_bytes"]) == (100, pytest.approx(3e6, rel=0.1))


@pytest.mark.parametrize("kind", ["snapshot", "recording"])
def test_report_reads_all_of_a_file(request, tmp_path, kind):
    page = tmp_path / "page.html"
    result = run(*COMMAND, "report", request.getfixturevalue(kind), "-o", page)
    assert result.stdout == f"Wrote {page}.\n"
    for part in ("Live memory grows", "worker.py:9", "<svg"):
        assert part in page.read_text()


@pytest.mark.parametrize("command", ["stats", "diagnose"])
def test_the_commands_for_snapshots_recognise_a_recording(recording, command):
    result = run(*COMMAND, command, recording, check=False)
    assert result.returncode != 0
    assert "epochalloc report" in result.stderr


def test_a_snapshot_without_holders_says_how_to_get_them(snapshot):
    result = run(*COMMAND, "diagnose", "--holders", snapshot, check=False)
    assert result.returncode == 1
    assert "EPOCHALLOC_HOLDERS=auto" in result.stderr
