"""Puts comparisons into words."""

from collections import Counter

from tests.suites.results import FAILED, GLIBC, PASSED, PRELOADED, SKIPPED


def progress(result):
    return f"{result.module}: {_counts([result], PRELOADED)}{'' if result.is_good() else '; AMISS'}"


def summarise(results, each_must_pass_a_case=False):
    """Prints every difference, and the totals of first runs. True if nothing is amiss."""
    results = sorted(results, key=lambda result: result.module)
    errors = []
    for result in results:
        for case, entry in result.known.items():
            print(f"known: {_difference(result, case)}\n  {entry.cause}")
        for case in result.flaky:
            print(f"flaky: {_difference(result, case)}")
        if shared := result.failing_on_both_sides():
            print(f"failing on both sides: {result.module}: {len(shared)}")
        errors += [_difference(result, case) for case in result.unexplained]
        errors += [f"{result.module}: {fault}" for fault in result.faults()]
        if each_must_pass_a_case and not _tally([result], PRELOADED)[PASSED]:
            errors.append(f"{result.module}: no case passed")
    if not _tally(results, PRELOADED)[PASSED]:
        errors.append("no case passed in any module")

    for side in (GLIBC, PRELOADED):
        modules = sum(bool(result.runs[side]) for result in results)
        print(f"{side}: {modules} modules, {_counts(results, side)}")
    for error in errors:
        print(f"ERROR: {error}")
    return not errors


def _tally(results, side):
    first_runs = (run for result in results for run in result.runs[side][:1])
    return Counter(outcome for run in first_runs for outcome in run.cases.values())


def _counts(results, side):
    tally = _tally(results, side)
    return ", ".join(f"{tally[outcome]} {outcome}" for outcome in (PASSED, SKIPPED, FAILED))


def _difference(result, case):
    sides = (f"{side} {'/'.join(result.outcomes(side, case))}" for side in (GLIBC, PRELOADED))
    return f"{result.module}: {ascii(case)[1:-1]}: {', '.join(sides)}"
