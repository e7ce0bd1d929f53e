"""Real UCX with no peer. A test passes `ucx_environment()` to a child, which calls `start()`."""

import ctypes
import os
import sys

CURE = "UCX_RCACHE_MAX_UNRELEASED"

_API_VERSION = (1, 17)
_FIELD_FEATURES = 1 << 0
_FEATURE_RMA = 1 << 1
_FEATURE_AM = 1 << 6
# Longer than either parameter struct. UCX reads only the fields that the first word names.
_Parameters = ctypes.c_uint64 * 64


def ucx_environment(version):
    """Variables for a child on UCX `version`, with its queue unbounded. Installs UCX if need be."""
    from tests.support.conda import conda_prefix

    return {
        "TEST_LIBUCP": conda_prefix(f"ucx={version}") / "lib" / "libucp.so.0",
        "UCX_TLS": "self",
        "UCX_VFS_ENABLE": "n",
    }


def start():
    """Loads UCX and makes a context and a worker. From then on it queues each munmap and purge."""
    ucp = ctypes.CDLL(os.environ["TEST_LIBUCP"])
    context, worker = ctypes.c_void_p(), ctypes.c_void_p()
    features = _Parameters(_FIELD_FEATURES, _FEATURE_RMA | _FEATURE_AM)
    for call in (
        lambda: ucp.ucp_init_version(*_API_VERSION, features, None, ctypes.byref(context)),
        lambda: ucp.ucp_worker_create(context, _Parameters(), ctypes.byref(worker)),
    ):
        if status := ctypes.c_int8(call()).value:
            raise RuntimeError(f"UCX did not start: status {status}")


def nixl_environment(version):
    """Variables for a child that calls `start_nixl()`, on loopback. Installs NIXL if need be."""
    from tests.support.conda import pypi_folder
    from tests.support.processes import ROOT

    folder = pypi_folder(sys.executable, f"nixl-{version}", "--no-deps", f"nixl-cu12=={version}")
    settings = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo", "UCX_VFS_ENABLE": "n"}
    return settings | {"PYTHONPATH": f"{ROOT}:{folder}"}


def start_nixl():
    from nixl_cu12 import _bindings

    agent = _bindings.nixlAgent("test", _bindings.nixlAgentConfig(False))
    agent.createBackend("UCX", {})
    return agent
