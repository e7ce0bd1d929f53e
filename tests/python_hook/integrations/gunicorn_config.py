"""A configuration that loads a model in each worker, for test_servers.py."""

from tests.python_hook.integrations.ways import Model


def post_fork(server, worker):
    Model.load()
