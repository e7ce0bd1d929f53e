"""Recording demand, and replaying it under the retention policies."""

import re

from tests.support.processes import run_bench

MIB = 1 << 20


def cells(text):
    """For each policy, the MiB kept and the percentage of time in the first column."""
    found = re.findall(r"^\| (.+?) *\| *(\d+) at ([\d.]+)%", text, re.M)
    return {policy: (int(kept), float(percent)) for policy, kept, percent in found}


def test_a_recorded_workload_is_replayed(tmp_path):
    words = ("--workloads", "threads", "--scale", "0.2", "--output", tmp_path)
    table = cells(run_bench("retention", *words).stdout)
    assert (tmp_path / "threads.trace").read_text().count(" 1\n") == 13
    assert table["keep nothing"][0] == table["keep everything"][1] == 0
    assert table["keep nothing"][1] > 0 < table["keep everything"][0]


def test_only_the_rule_keeps_its_share_under_bursts(tmp_path):
    # Each message takes 10 ms, and every tenth needs 200 MiB.
    lines = []
    for number in range(1, 3000):
        peak = 200 * MIB if number % 10 == 0 else MIB
        lines += [f"{number * 10**7} {peak} 0 0", f"{number * 10**7} 0 0 1"]
    (trace := tmp_path / "bursts.trace").write_text("\n".join(lines))
    table = cells(run_bench("retention", trace).stdout)
    assert 4 < table["the rule"][1] < 8
    assert table["median"][1] > 40


def test_a_file_that_is_no_trace_is_named(tmp_path):
    (trace := tmp_path / "notes.txt").write_text("not a trace\n")
    result = run_bench("retention", trace, check=False)
    assert result.returncode == 1
    assert f"{trace} cannot be read, or is no trace" in result.stderr
