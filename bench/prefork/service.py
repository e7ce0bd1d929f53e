"""A WSGI application with the table loaded. It answers with the worker's PID."""

import gc
import os
from collections.abc import Callable
from typing import Any

from bench.prefork import table

RECORDS = table.load()


def app(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
    if environ["PATH_INFO"] == "/collect":
        gc.collect()
    elif environ["PATH_INFO"] == "/read":
        sum(map(table.read, RECORDS))
    start_response("200 OK", [])
    return [b"%d" % os.getpid()]
