"""The soak runs, and its verdict tells a creep from noise."""

import json
import random

import pytest

from bench import BenchError
from bench.console import MIB
from bench.soak.__main__ import FIGURES, report
from tests.support.processes import run_bench

LEVELS = {
    "live_bytes": 200 * MIB,
    "overhead_bytes": 40 * MIB,
    "mappings": 900,
    "page_table_bytes": MIB,
    "p99_ns": 3e6,
}
TOTALS = {"messages": 10, "threads": 4, "forks": 1, "seconds": 60, "longest_pause_ns": 1e6}


def rounds(creeping=None):
    """200 rounds that climb in the first quarter, with noise and outliers throughout."""
    chance = random.Random(1)

    def reading(key, number):
        share = min(0.5 + number / 100, 1) + (number / 500 if key == creeping else 0)
        return LEVELS[key] * share * chance.uniform(0.98, 1.02) * (5 if number % 37 == 0 else 1)

    return [TOTALS | {key: reading(key, number) for key in LEVELS} for number in range(200)]


def test_warming_up_and_noise_are_no_trend(capsys):
    report(rounds())
    assert "2,000 messages, 800 threads, 200 forks in 1.0 minutes" in capsys.readouterr().out


@pytest.mark.parametrize("figure", FIGURES, ids=lambda figure: figure.key)
def test_a_creep_fails_and_is_named(figure):
    with pytest.raises(BenchError, match=f"the last: {figure.title}$"):
        report(rounds(figure.key))


def test_a_short_soak_runs_to_its_count(tmp_path):
    sizes = ["--minutes=0.001", "--messages=900", "--round-messages=200", "--spike-mib=64"]
    output = tmp_path / "soak.json"
    done = run_bench("soak", *sizes, "--output", output)
    assert "there is no verdict" in done.stdout
    readings = json.loads(output.read_text())["rounds"]
    served = [each["messages"] for each in readings]
    assert sum(served[:-1]) < 900 <= sum(served)
    assert all(each[figure.key] > 0 for each in readings for figure in FIGURES)
    assert f"{sum(served):,} messages, 80 threads, 20 forks" in done.stdout
