"""`ray start --head`, on loopback alone. Its arguments go to Ray."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from tests.support.child import wait_until

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_register_timeout_seconds": "300",
    # Otherwise Ray swaps a loopback address for the one that routes to the internet.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def no_api_server():
    """Even with the dashboard and usage statistics off, it asks cloud metadata addresses."""
    return mock.patch("ray._private.node.Node.start_api_server", autospec=True)


def no_accelerators():
    """The detection of TPUs asks them too, unless it is given a count."""
    from ray._private.accelerators import get_all_accelerator_resource_names

    return dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0)


@contextlib.contextmanager
def cluster(environment, launcher=(), gpus=0):
    """Gives the `ray start` process, and the variables with which a driver joins it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = PRIVATE | {"RAY_AUTH_TOKEN": secrets.token_hex()}
    # A socket's path has to be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        options = [f"--port={port}", f"--temp-dir={folder}", f"--num-gpus={gpus}"]
        node = subprocess.Popen(
            [*launcher, sys.executable, "-m", __name__, *options],
            env=environment | variables,
            start_new_session=True,
        )
        try:
            address = Path(folder, "ray_current_cluster")
            wait_until(lambda: address.exists() or node.poll() is not None, 300)
            assert node.poll() is None
            yield node, variables | {"RAY_ADDRESS": f"127.0.0.1:{port}"}
        finally:
            node.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                node.wait(20)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(node.pid, signal.SIGKILL)
            node.wait()


if __name__ == "__main__":
    from ray.scripts.scripts import start

    options = ["--head", "--block", "--node-ip-address=127.0.0.1", "--num-cpus=1"]
    options += ["--include-dashboard=false", "--disable-usage-stats", "--no-monitor"]
    options += [
        f"--object-store-memory={100 << 20}",
        f"--resources={json.dumps(no_accelerators())}",
    ]
    # Its server for remote clients has a fixed port.
    with no_api_server(), mock.patch("ray._private.node.Node.start_ray_client_server"):
        start([*options, *sys.argv[1:]])
