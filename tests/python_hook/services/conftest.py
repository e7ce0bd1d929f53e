"""Real gunicorn and Celery services, on loopback or a Unix socket."""

import http.client
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from tests.python_hook.integrations.celery_app import make_app
from tests.python_hook.integrations.conftest import start  # noqa: F401
from tests.support.child import wait_until
from tests.support.processes import LAUNCHER

PACKAGE = "tests.python_hook.services"


class Service:
    def __init__(self, process, log):
        self.pid, self._log = process.pid, log

    def log(self):
        return self._log.read_text(errors="replace")

    def children(self):
        return set(map(int, Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()))


class Gunicorn(Service):
    def request(self, path, body=None):
        """The response's status and body."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request("GET" if body is None else "POST", path, body)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()


@pytest.fixture
def gunicorn(start, tmp_path):  # noqa: F811
    def gunicorn(module, *options, env=None, launcher=LAUNCHER):
        log = tmp_path / "gunicorn.log"
        with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as output:
            fd = listener.fileno()
            words = [f"--bind=fd://{fd}", "--timeout=300", "--no-control-socket", *options]
            command = [
                *launcher,
                sys.executable,
                "-m",
                "gunicorn",
                *words,
                f"{PACKAGE}.{module}:app",
            ]
            service = Gunicorn(start(*command, env=env, pass_fds=[fd], stderr=output), log)
            service.port = listener.getsockname()[1]
        return service

    return gunicorn


@pytest.fixture
def celery(start, tmp_path):  # noqa: F811
    # A socket's path has to be short.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "redis")
        start("redis-server", "--port", 0, "--unixsocket", path, "--save", "")
        wait_until(path.exists)
        app = make_app(path)

        def celery(*options, env=None):
            log = tmp_path / "celery.log"
            with log.open("w") as output:
                process = start(
                    *(
                        *LAUNCHER,
                        sys.executable,
                        "-m",
                        "celery",
                        "-A",
                        f"{PACKAGE}.tasks",
                        "worker",
                    ),
                    *("--without-gossip", "--without-mingle", "--without-heartbeat", *options),
                    env={"REDIS_SOCKET": path, "C_FORCE_ROOT": 1} | (env or {}),
                    stderr=output,
                )
            service = Service(process, log)
            service.send = lambda name, *args: app.send_task(name, args)
            return service

        yield celery
        app.close()
