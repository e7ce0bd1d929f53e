"""Looks inside the processes of a real server, by way of site/sitecustomize.py."""

import json
import os
from pathlib import Path

from tests.support.child import wait_until
from tests.support.processes import ROOT, environment

QUESTION = "What is the capital of France?"


def reporting(folder):
    """The environment of a server that reports into `folder`, and may import from it."""
    path = os.pathsep.join(map(str, [folder, Path(__file__).with_name("site"), ROOT]))
    return environment({"PYTHONPATH": path, "REPORTS": folder, "OMP_NUM_THREADS": 1})


def report_with(folder, pid, *labels):
    """That process's report, once it has used these labels and ended an epoch."""

    def complete():
        path = folder / str(pid)
        report = json.loads(path.read_text()) if path.exists() else {"labels": [], "ended": 0}
        return report if report["ended"] and {*labels} <= {*report["labels"]} else None

    return wait_until(complete, 20)
