"""Checks that the interpreters which a test starts are on the same allocator as the test."""

import json
import sys

from tests.suites.results import PRELOADED, SERVED
from tests.suites.running import CHECKED_MAIN, ENVIRONMENT
from tests.support.processes import LAUNCHER, run

# The suites start most children with one of these, which hide PYTHON* variables or .pth files.
FLAGS = ("-E", "-I", "-S")
_PARENT = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"
_CHILD = "import json, runpy, sys; print(json.dumps(runpy.run_path(sys.argv[1])['served']()))"


def children_amiss():
    """A line for each kind of child that is on the wrong allocator."""
    for side, wanted in SERVED.items():
        parent = [*(LAUNCHER if side == PRELOADED else ()), sys.executable, "-c", _PARENT]
        for flag in FLAGS:
            child = [sys.executable, flag, "-c", _CHILD, CHECKED_MAIN]
            served = json.loads(run(*parent, *child, env=ENVIRONMENT).stdout)
            if served != wanted:
                yield f"{side}: in a child started with {flag}, epochalloc served {served}"
