"""Reads what one run of one module left on disk."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from xml.etree import ElementTree

GLIBC, PRELOADED = "glibc", "preloaded"
PASSED, FAILED, SKIPPED, ABSENT = "passed", "failed", "skipped", "absent"
FAILED_SUBTEST = "failed (subtest)"  # not in the totals, which have its case
HUNG = "hung"  # stands in place of an exit status

SERVED = {GLIBC: [], PRELOADED: ["malloc", "objects", "raw", "arena"]}
# The outcome that each child of a JUnit case stands for. `output` is regrtest's expected failure.
_OUTCOMES = {"failure": FAILED, "error": FAILED, "skipped": SKIPPED, "output": SKIPPED}
# regrtest's report leaves out failures in subtests and class fixtures. Its log has them all.
_LOGGED_FAILURE = re.compile(
    r"^={70}\n(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\w+) \(([\w.]+)\)(.*)", re.MULTILINE
)
_LOGGED_PASS = re.compile(r" \.\.\. ok$", re.MULTILINE)
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]|&#(5[5-7]\d{3}|6553[45]);")
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]+")


@dataclass
class Run:
    cases: dict  # each case's name, and its outcome
    fault: str | None = None  # why the run cannot be trusted


def read_run(folder, side, suite):
    ending = (folder / "status").read_text()
    if ending == HUNG:
        return Run({}, HUNG)
    status = int(ending)
    if status not in (*suite.good_statuses, suite.failure_status):
        cause = f"signal {-status}" if status < 0 else f"exit status {status}"
        return Run({}, f"ended with {cause}")
    try:
        served = json.loads((folder / "proof.json").read_text())
        cases = _reported_cases(folder / "report.xml")
        log = (folder / "log").read_text(errors="replace") if suite.logs_failures else ""
    except (OSError, ValueError, ElementTree.ParseError) as error:
        return Run({}, f"did not finish: {error}")
    if served != [SERVED[side]] * 2:
        return Run({}, f"epochalloc served {served[0]} before the tests and {served[1]} after")
    if not cases and _LOGGED_PASS.search(log) and status == suite.failure_status:
        return Run({}, "stopped partway through its cases")
    cases |= _logged_failures(log)
    if status == suite.failure_status and FAILED not in cases.values():
        cases["(the module)"] = FAILED
    return Run(cases)


def _reported_cases(path):
    report = _NOT_XML.sub("", path.read_text(errors="replace"))
    cases, seen = {}, Counter()
    for case in ElementTree.fromstring(report).iterfind(".//testcase[@name]"):
        name = ".".join(filter(None, (case.get("classname"), case.get("name"))))
        name = _ADDRESS.sub("0x", name)
        seen[name] += 1
        if seen[name] > 1:
            name += f" #{seen[name]}"
        outcomes = {_OUTCOMES.get(child.tag) for child in case}
        cases[name] = next((found for found in (FAILED, SKIPPED) if found in outcomes), PASSED)
    return cases


def _logged_failures(log):
    """A failed subtest is compared too, so that it cannot hide another one's failure."""
    for method, owner, subtest in _LOGGED_FAILURE.findall(log):
        owner = owner.removesuffix(f".{method}")
        yield f"{owner}.{method}", FAILED
        if subtest:
            yield f"{owner}.{method}{_ADDRESS.sub('0x', subtest)}", FAILED_SUBTEST
