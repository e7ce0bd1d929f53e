"""Runs tasks and actors on a one-node Ray, under each runtime_env in a JSON argument."""

import asyncio
import json
import os
import sys
import tempfile

from tests.python_hook.integrations.heavy.ray_node import PRIVATE, no_accelerators, no_api_server
from tests.support.child import report


def start_ray(folder):
    """A Ray that talks to nothing beyond loopback."""
    os.environ.update(PRIVATE, HOME=folder)
    import ray

    with no_api_server():
        ray.init(
            address="local",
            include_dashboard=False,
            num_cpus=1,
            num_gpus=0,
            resources=no_accelerators(),
            object_store_memory=100 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
    assert ray.util.get_node_ip_address() == "127.0.0.1"
    return ray


def look():
    from tests.python_hook.integrations.ways import seen

    return seen()


def stream():
    yield look()
    yield look()


def fail():
    raise KeyError("as asked")


class Counter:
    def look(self):
        return look()

    @staticmethod
    def static():
        return look()

    def stream(self):
        yield from stream()


class Server:
    def __init__(self):
        self.gate = asyncio.Event()

    async def wait(self):
        await self.gate.wait()
        return look()

    async def open(self):
        self.gate.set()
        return look()

    async def stream(self):
        for item in stream():
            yield item


def exercise(ray, runtime_env):
    remote = ray.remote(runtime_env=runtime_env)
    task = remote(look)
    found = {"tasks": [ray.get(task.remote()) for _ in range(3)]}
    found["generator"] = ray.get(list(remote(stream).remote()))
    try:
        ray.get(remote(fail).remote())
    except KeyError as error:
        found["error"] = str(error)

    counter = remote(Counter).remote()
    found["actor"] = ray.get(
        [counter.look.remote(), counter.look.remote(), counter.static.remote()]
    )
    found["actor"] += ray.get(list(counter.stream.remote()))
    server = remote(Server).remote()
    found["async actor"] = ray.get([server.wait.remote(), server.open.remote()])
    found["async actor"] += ray.get(list(server.stream.remote()))
    return found


def main():
    # A socket's path has to be short.
    with tempfile.TemporaryDirectory() as folder:
        ray = start_ray(folder)
        try:
            found = {name: exercise(ray, env) for name, env in json.loads(sys.argv[1]).items()}
        finally:
            ray.shutdown()
    report(found)


if __name__ == "__main__":
    main()
