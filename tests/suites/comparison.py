"""Compares a module's runs under glibc and preloaded, and asks for more where they differ."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from tests.suites.results import ABSENT, FAILED, GLIBC, PRELOADED

RUNS_AT_MOST = 3  # on each side


@dataclass(frozen=True)
class Known:
    """A difference that cannot be mended."""

    cases: str  # a shell pattern
    cause: str
    preloaded: str = FAILED

    def explains(self, case, preloaded):
        return preloaded == self.preloaded and fnmatchcase(case, self.cases)


@dataclass
class Comparison:
    module: str
    runs: dict  # each side's runs, in order
    known: dict = field(default_factory=dict)  # case: Known
    flaky: list = field(default_factory=list)
    unexplained: list = field(default_factory=list)

    def outcomes(self, side, case):
        return [run.cases.get(case, ABSENT) for run in self.runs[side]]

    def failing_on_both_sides(self):
        if not self.runs[GLIBC]:
            return []
        glibc, preloaded = self.runs[GLIBC][0].cases, self.runs[PRELOADED][0].cases
        return [case for case in preloaded if preloaded[case] == glibc.get(case) == FAILED]

    def faults(self):
        """A crash is never put down to chance, since a race in the heap would look the same."""
        return [
            f"{side} run {number} {run.fault}"
            for side, runs in self.runs.items()
            for number, run in enumerate(runs, 1)
            if run.fault
        ]

    def is_good(self):
        return not self.unexplained and not self.faults()


def compare(module, run, known):
    """`run(side, number)` gives a Run."""
    first = run(PRELOADED, 1)
    result = Comparison(module, {GLIBC: [], PRELOADED: [first]})
    if first.fault:
        return result
    result.runs[GLIBC].append(run(GLIBC, 1))
    if result.faults():
        return result

    for case in sorted({*first.cases, *result.runs[GLIBC][0].cases}):
        (glibc,), (preloaded,) = result.outcomes(GLIBC, case), result.outcomes(PRELOADED, case)
        if glibc == preloaded:
            continue
        if entry := next((one for one in known if one.explains(case, preloaded)), None):
            result.known[case] = entry
        else:
            result.unexplained.append(case)
    if result.unexplained:
        _rerun(result, run)
    return result


def _rerun(result, run):
    """A case is flaky if an outcome shows on both sides.

    The whole module runs again each time, because a case may depend on those before it. The side
    with more failures goes first, as the likelier to change.
    """

    def failures(side):
        return sum(result.outcomes(side, case) == [FAILED] for case in result.unexplained)

    sides = sorted((PRELOADED, GLIBC), key=failures, reverse=True)
    for side in sides * (RUNS_AT_MOST - 1):
        result.runs[side].append(run(side, len(result.runs[side]) + 1))
        if result.faults():
            return
        for case in list(result.unexplained):
            if set(result.outcomes(GLIBC, case)) & set(result.outcomes(PRELOADED, case)):
                result.unexplained.remove(case)
                result.flaky.append(case)
        if not result.unexplained:
            return
