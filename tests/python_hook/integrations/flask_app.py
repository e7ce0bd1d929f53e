"""A WSGI application for test_servers.py."""

import json
import threading

import flask

from tests.python_hook.integrations.ways import enable_if_asked, labels, models_are_freed, seen

enable_if_asked()
app = flask.Flask(__name__)
gate = threading.Event()


@app.get("/items/<name>")
def item(name):
    return seen() | {"labels": labels()}


@app.get("/unload")
def unload():
    return seen() | {"freed": models_are_freed()}


@app.get("/stream")
def stream():
    def lines(held):
        yield json.dumps(seen()) + "\n"
        if held:
            gate.wait()
        yield json.dumps(seen()) + "\n"

    return lines("held" in flask.request.args)


@app.post("/open")
def open_gate():
    before = seen()
    gate.set()
    return before


@app.get("/fail")
def fail():
    raise RuntimeError("as asked")


@app.get("/file")
def file():
    return flask.send_file(__file__)
