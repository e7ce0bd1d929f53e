"""A Celery application with one leaking task among several."""

import os
import time

from tests.python_hook.integrations.celery_app import make_app

app = make_app(os.environ.get("REDIS_SOCKET"))
THUMBNAILS = []
# Reading this copies it in each child.
PRICES = [[str(number)] for number in range(400_000 * ("WITH_TABLE" in os.environ))]


@app.task(name="price")
def price():
    return len(PRICES)


@app.task(name="audit")
def audit():
    return sum(map(len, PRICES))


@app.task(name="thumbnail")
def thumbnail():
    THUMBNAILS.append(os.urandom(8).ljust(400_000))


@app.task(name="pid")
def pid():
    return os.getpid()


@app.task(name="render")
def render(mib, seconds=0):
    pixels = [b"pixel".ljust(4 << 20) for _ in range(mib // 4)]
    time.sleep(seconds)
    return len(pixels)


@app.task(name="login")
def login():
    THUMBNAILS.append(os.urandom(8).ljust(1 << 20))
    return os.getpid()
