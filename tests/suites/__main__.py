"""Runs CPython's and numpy's own tests preloaded and under glibc, and compares case by case."""

import argparse
import os
import platform
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial

from tests.suites import report
from tests.suites.catalogue import QUICK_MODULES, CPython, NumPy, SuiteMissingError, select
from tests.suites.comparison import compare
from tests.suites.inheritance import children_amiss
from tests.suites.isolation import isolate
from tests.suites.known_differences import KNOWN
from tests.suites.running import Runner
from tests.support.processes import ROOT

SUITES = {suite.name: suite for suite in (CPython(), NumPy())}
RESULTS = ROOT / "build" / "suites" / platform.python_version()
# A module that takes longer has hung.
LIMIT_SECONDS = 1800
QUICK_LIMIT_SECONDS = 600


def make_parser():
    parser = argparse.ArgumentParser(prog="python -m tests.suites", description=__doc__)
    parser.add_argument("modules", nargs="*", help="such as test_gc or numpy.fft")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--suite", choices=SUITES, help="only this suite")
    part.add_argument("--quick", action="store_true", help="the part that CI runs")
    parser.add_argument("--jobs", type=int, help="how many modules run at once")
    parser.add_argument("--resume", action="store_true", help="keep earlier preloaded results too")
    return parser


def plan(parser, options):
    """Each suite that is to run, with its modules."""
    only = CPython.name if options.quick else options.suite
    offered = {suite: suite.modules() for suite in SUITES.values() if only in (None, suite.name)}
    wanted = options.modules or (QUICK_MODULES if options.quick else ())
    if not wanted:
        return offered
    for name in wanted:
        if not any(select([name], modules) for modules in offered.values()):
            parser.error(f"no such module: {name!r}")
    chosen = {suite: select(wanted, modules) for suite, modules in offered.items()}
    return {suite: modules for suite, modules in chosen.items() if modules}


def check(suite, modules, options):
    """Prints progress and a summary. True if nothing is amiss."""
    folder = RESULTS / ("quick" if options.quick else suite.name)
    limit_seconds = QUICK_LIMIT_SECONDS if options.quick else LIMIT_SECONDS
    runner = Runner(suite, folder, limit_seconds, options.resume)
    print(f"{suite.name} {suite.version()}\nLogs: {folder}", flush=True)
    results = []
    jobs = options.jobs or suite.jobs_per_core * len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(jobs) as pool:
        futures = [
            pool.submit(compare, module, partial(runner.run, module), KNOWN) for module in modules
        ]
        try:
            for done, future in enumerate(as_completed(futures), 1):
                results.append(future.result())
                print(f"[{done}/{len(modules)}] {report.progress(results[-1])}", flush=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            runner.stop()
    return report.summarise(results, each_must_pass_a_case=options.quick)


def main():
    parser = make_parser()
    options = parser.parse_args()
    if options.jobs is not None and options.jobs < 1:
        parser.error("--jobs must be 1 or more")
    try:
        suites = plan(parser, options)
    except SuiteMissingError as error:
        sys.exit(str(error))
    if amiss := list(children_amiss()):
        sys.exit("\n".join(amiss))

    # A shell's background job ignores these. Children would inherit that, and their tests hang.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if not isolate():
        if os.geteuid() == 0 and not (options.quick and not options.modules):
            sys.exit("User namespaces are not allowed here, so run this as a user other than root.")
        print("User namespaces are not allowed here, so the tests share this machine's loopback.")

    try:
        verdicts = [check(suite, modules, options) for suite, modules in suites.items()]
    except KeyboardInterrupt:
        sys.exit("Interrupted. --resume goes on from here.")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
