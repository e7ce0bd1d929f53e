"""Flask and FastAPI applications that never mention epochs, under real servers."""

import http.client
import json
import socket
import sys
from pathlib import Path

import pytest
from websockets.sync.client import connect

from tests.python_hook.integrations.ways import switched_on
from tests.support.child import wait_until

FLASK = "tests.python_hook.integrations.flask_app:app"
FASTAPI = "tests.python_hook.integrations.fastapi_app:app"
GUNICORN = ["gunicorn", "--bind=fd://{fd}", "--timeout=300", "--no-control-socket"]
SERVERS = {
    "uvicorn": ["uvicorn", "--fd={fd}", FASTAPI],
    "gunicorn-sync": [*GUNICORN, "--preload", FLASK],
    "gunicorn-threads": [*GUNICORN, "--threads=4", FLASK],
    "gunicorn-gevent": [*GUNICORN, "--worker-class=gevent", FLASK],
    "gunicorn-asgi": [*GUNICORN, "--worker-class=asgi", FASTAPI],
    "gunicorn-uvicorn": [*GUNICORN, "--worker-class=uvicorn_worker.UvicornWorker", FASTAPI],
}


class Client:
    def __init__(self, port):
        self.port = port

    def request(self, path, method="GET"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request(method, path, headers={"Connection": "close"})
        return connection.getresponse()

    def json(self, path, method="GET"):
        return json.load(self.request(path, method))


@pytest.fixture
def serve(start):
    def serve(server, way, *options):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            fd = listener.fileno()
            words = [word.format(fd=fd) for word in SERVERS[server]]
            start(sys.executable, "-m", *words, *options, env=switched_on(way), pass_fds=[fd])
            return Client(listener.getsockname()[1])

    return serve


def check_one_epoch_each(client, requests):
    """Every request so far has ended one epoch. The last may end a moment after its response."""

    def settled():
        nonlocal requests
        ended = client.json("/items/last")["ended"]
        assert ended <= requests
        requests += 1
        return ended == requests - 1

    wait_until(settled)


@pytest.mark.parametrize(
    ("server", "way"),
    [
        *((server, "preloaded") for server in SERVERS),
        ("uvicorn", "enable"),
        ("gunicorn-sync", "setting"),
        ("gunicorn-threads", "enable"),
    ],
)
def test_each_request_is_an_epoch_labelled_by_its_route(serve, server, way):
    client = serve(server, way)
    item_route = "/items/<name>" if FLASK in SERVERS[server] else "/items/{name}"
    for number in range(5):
        item = client.json(f"/items/secret-{number}")
        assert (item["label"], item["hooked"]) == (f"http:GET {item_route}", True)
    assert client.request("/secret").status == 404
    assert client.request("/fail").status == 500
    source = Path(__file__).with_name(
        "flask_app.py" if FLASK in SERVERS[server] else "fastapi_app.py"
    )
    assert client.request("/file").read() == source.read_bytes()
    chunks = [json.loads(line) for line in client.request("/stream")]
    assert [chunk["label"][:8] for chunk in chunks] == ["http:GET"] * 2
    check_one_epoch_each(client, requests=9)

    routes = {f"http:GET {route}" for route in (item_route, "/fail", "/file", "/stream")}
    assert set(client.json("/items/last")["labels"]) == {"http:GET", *routes}


@pytest.mark.parametrize("server", ["uvicorn", "gunicorn-threads", "gunicorn-gevent"])
def test_overlapping_streams_keep_their_epochs_open_to_the_last_chunk(serve, server):
    client = serve(server, "preloaded")
    streams = [client.request("/stream?held=1") for _ in range(3)]
    assert [json.loads(stream.readline())["ended"] for stream in streams] == [0, 0, 0]
    opener = client.json("/open", "POST")
    assert (opener["label"], opener["ended"]) == ("http:POST /open", 0)
    assert all(json.load(stream)["label"].startswith("http:") for stream in streams)
    check_one_epoch_each(client, requests=4)


def test_each_websocket_message_is_an_epoch(serve):
    port = serve("uvicorn", "preloaded").port
    with connect(f"ws://127.0.0.1:{port}/rooms/secret", open_timeout=120, proxy=None) as websocket:
        replies = []
        for _ in range(3):
            websocket.send("hello")
            replies.append(json.loads(websocket.recv(120)))
    assert {reply["label"] for reply in replies} == {"http:websocket /rooms/{name}"}
    assert [reply["ended"] for reply in replies] == [1, 2, 3]  # the handshake was the first


@pytest.mark.parametrize("server", ["uvicorn", "gunicorn-sync"])
def test_nothing_is_marked_unless_switched_on(serve, server):
    client = serve(server, "off")
    client.json("/items/first")
    item = client.json("/items/second")
    assert (item["labels"], item["ended"], item["hooked"]) == ([], 0, False)


@pytest.mark.parametrize("server", ["gunicorn-sync", "gunicorn-gevent"])
def test_a_worker_freezes_only_what_it_has_inherited(serve, server):
    config = "--config=python:tests.python_hook.integrations.gunicorn_config"
    found = serve(server, "preloaded", config).json("/unload")
    assert (found["frozen"] > 10_000, found["freed"]) == (True, True)
