"""Runs each module of a suite in a process of its own, and keeps what it leaves."""

import contextlib
import importlib.metadata
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.suites.results import GLIBC, HUNG, PRELOADED, read_run
from tests.support.processes import LAUNCHER

CHECKED_MAIN = Path(__file__).with_name("checked_main.py")
# Nothing is inherited, so that a kept result does not depend on the shell that it came from.
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "LANG": "C.UTF-8"}
TRACEBACK_SECONDS = 5


class Runner:
    """Results lie in `folder`/SIDE/MODULE/NUMBER. Those of glibc last until the suite changes."""

    def __init__(self, suite, folder, limit_seconds, resume=False):
        self.suite = suite
        self.folder = folder
        self._limit_seconds = limit_seconds
        self._kept_sides = (GLIBC, PRELOADED) if resume else (GLIBC,)
        self._lock = threading.Lock()  # guards the two below
        self._processes = set()
        self._stopped = False

        stamp = folder / "version"
        version = fingerprint(suite)
        if not stamp.exists() or stamp.read_text() != version:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            stamp.write_text(version)

    def run(self, module, side, number):
        folder = self.folder / side / module / str(number)
        if side in self._kept_sides and (folder / "status").exists():
            kept = read_run(folder, side, self.suite)
            # Resuming must not forget that the allocator crashed.
            if side == PRELOADED or not kept.fault:
                return kept
        shutil.rmtree(folder.parent if number == 1 else folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "status").write_text(str(self._execute(module, side, folder)))
        return read_run(folder, side, self.suite)

    def stop(self):
        """Ends every run. Each has its own session, which Ctrl-C does not reach."""
        with self._lock:
            self._stopped = True
            for process in self._processes:
                _kill_group(process)

    def _execute(self, module, side, folder):
        command = [sys.executable, CHECKED_MAIN, folder / "proof.json"]
        command += self.suite.arguments(module, folder / "report.xml")
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        with scratch as home, open(folder / "log", "w") as log:
            with self._lock:
                if self._stopped:
                    raise InterruptedError
                process = subprocess.Popen(
                    [*LAUNCHER, *command] if side == PRELOADED else command,
                    env={**ENVIRONMENT, "HOME": home, "TMPDIR": home},
                    cwd=home,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                self._processes.add(process)
            status = self._wait(process)
            with self._lock:
                _kill_group(process)
                self._processes.remove(process)
            process.wait()
        if self._stopped:
            raise InterruptedError
        return status

    def _wait(self, process):
        try:
            return process.wait(self._limit_seconds)
        except subprocess.TimeoutExpired:
            # Both suites have faulthandler on, which then logs where each thread is.
            process.send_signal(signal.SIGABRT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(TRACEBACK_SECONDS)
            return HUNG


def fingerprint(suite):
    """What a result under glibc depends on."""
    packages = sorted(f"{one.name} {one.version}" for one in importlib.metadata.distributions())
    packages = [package for package in packages if not package.startswith("epochalloc ")]
    libc = os.confstr("CS_GNU_LIBC_VERSION")
    return json.dumps([sys.version, libc, packages, suite.arguments("", ""), ENVIRONMENT])


def _kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
