"""A real FastAPI and transformers service names each of its leaks, from inside and from outside."""

import http.client
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.python_hook.diagnosis.running import command
from tests.support.processes import LAUNCHER, environment

FOLDER = Path(__file__).parent
PATHS = {
    "cache": "service.CLS_CACHE[...] -> Tensor, a view of 1.0 MiB",
    "log": "logging.root.handlers[0].buffer[...].exc_info -> traceback -> frame of predict"
    ' -> local "batch" -> Tensor',
    "cycle": "cyclic garbage (Job -> partial -> Job) -> Job.hidden -> Tensor",
    "reraise": "service.STATE[...] -> RuntimeError -> traceback -> frame of reraise"
    ' -> local "batch" -> Tensor',
}


@pytest.fixture(scope="module")
def service():
    """Its PID, and a function that gets a path from it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        number = listener.fileno()
        options = ["--app-dir", FOLDER, "--fd", str(number), "--log-level", "error"]
        server = [*LAUNCHER, sys.executable, "-m", "uvicorn", *options, "service:app"]
        process = subprocess.Popen(server, env=environment(), pass_fds=[number])
        address = listener.getsockname()

    def get(path):
        connection = http.client.HTTPConnection(*address, timeout=180)
        connection.request("GET", f"/{path}")
        response = json.load(connection.getresponse())
        connection.close()
        return response

    with process:
        yield process.pid, get
        process.kill()


@pytest.mark.parametrize("leak", PATHS)
def test_the_first_holder_is_the_guilty_one(service, leak):
    pid, get = service
    get("mend")
    for _ in range(64):
        get(leak)
        # Any faster, and the sampler would pass over so many tensors that its estimate was rough.
        time.sleep(0.025)
    outside = json.loads(command("diagnose", pid, "--holders", "--json").stdout)
    for diagnosis in (outside, get("diagnosis")):
        holder = diagnosis["holders"][0]
        assert holder["path"] == PATHS[leak]
        assert holder["live_bytes"] == pytest.approx(64 << 20, rel=0.3)
        site = holder["site"]
        assert (site["file"], site["function"]) == (str(FOLDER / "service.py"), "encode")
        assert "-packages/" in holder["stack"][0]["file"]
        assert "customer" not in json.dumps(diagnosis["holders"])
