"""The verdict on a module, given the outcomes of its runs."""

import pytest

from tests.suites import report
from tests.suites.comparison import Known, compare
from tests.suites.results import FAILED, GLIBC, PASSED, PRELOADED, SKIPPED, Run

CRASH = Run({}, "ended with signal 11")


def runs(*outcomes):
    """A run for each outcome of the case `x`. None leaves the case out."""
    return [Run({"steady": PASSED} | ({"x": one} if one else {})) for one in outcomes]


def judge(glibc, preloaded, known=()):
    """Compares, and checks that exactly these runs were asked for."""
    offered = {GLIBC: glibc, PRELOADED: preloaded}
    result = compare("module", lambda side, number: offered[side][number - 1], known)
    assert result.runs == offered
    assert report.summarise([result]) == result.is_good()
    return result


@pytest.mark.parametrize("outcome", [PASSED, SKIPPED, FAILED])
def test_equal_outcomes_need_no_rerun(outcome):
    result = judge(runs(outcome), runs(outcome))
    assert result.is_good()
    assert result.failing_on_both_sides() == (["x"] if outcome == FAILED else [])


@pytest.mark.parametrize(
    ("glibc", "preloaded"),
    [(PASSED, FAILED), (PASSED, SKIPPED), (PASSED, None), (None, FAILED), (FAILED, PASSED)],
)
def test_a_difference_that_repeats_is_an_error(glibc, preloaded):
    result = judge(runs(glibc) * 3, runs(preloaded) * 3)
    assert result.unexplained == ["x"]
    assert not result.is_good()


@pytest.mark.parametrize(
    ("glibc", "preloaded"),
    [
        ([PASSED], [FAILED, PASSED]),
        ([FAILED, PASSED], [PASSED]),
        ([PASSED, FAILED], [FAILED, FAILED]),
    ],
)
def test_an_outcome_seen_on_both_sides_is_flaky(glibc, preloaded):
    result = judge(runs(*glibc), runs(*preloaded))
    assert result.flaky == ["x"]
    assert result.is_good()


def test_a_listed_difference_is_printed_with_its_cause(capsys):
    assert judge(runs(PASSED), runs(FAILED), [Known("x", "reads pymalloc")]).is_good()
    assert "x: glibc passed, preloaded failed\n  reads pymalloc" in capsys.readouterr().out


@pytest.mark.parametrize("entry", [Known("y", "cause"), Known("x", "cause", preloaded=SKIPPED)])
def test_an_entry_explains_only_its_own_case_and_outcome(entry):
    assert not judge(runs(PASSED) * 3, runs(FAILED) * 3, [entry]).is_good()


@pytest.mark.parametrize(
    ("glibc", "preloaded"),
    [([], [CRASH]), ([CRASH], runs(PASSED)), (runs(PASSED), [*runs(FAILED), CRASH])],
)
def test_a_crash_is_neither_rerun_nor_excused(glibc, preloaded):
    assert not judge(glibc, preloaded, [Known("steady", "cause")]).is_good()


def test_running_nothing_is_an_error():
    empty = compare("empty", lambda side, number: Run({"x": SKIPPED}), ())
    full = judge(runs(PASSED), runs(PASSED))
    assert not report.summarise([empty])
    assert report.summarise([empty, full])
    assert not report.summarise([empty, full], each_must_pass_a_case=True)
