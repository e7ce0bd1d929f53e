"""A Flask service whose upload route needs as many MiB as the client asks for."""

import os
import time

import flask

app = flask.Flask(__name__)
SESSIONS = []


@app.get("/pid")
def pid():
    return str(os.getpid())


@app.post("/upload/<int:mib>")
def upload(mib):
    pixels = [flask.request.data.ljust(4 << 20) for _ in range(mib // 4)]
    time.sleep(flask.request.args.get("wait", 0, int))
    return str(len(pixels))


@app.get("/login")
def login():
    SESSIONS.append(os.urandom(8).ljust(1 << 20))
    return str(os.getpid())
