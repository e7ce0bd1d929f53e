"""In each process of a server: keeps what the tests ask about in $REPORTS/PID."""

import json
import os
import sys
import threading
import time
from pathlib import Path


def keep_reporting(path):
    while True:
        time.sleep(0.2)
        # A process that has not imported the package by itself must stay that way.
        if hasattr(sys.modules.get("epochalloc"), "stats"):
            from epochalloc._native import serves_malloc
            from tests.python_hook.integrations.ways import labels, seen

            found = seen() | {"labels": labels(), "serves_malloc": serves_malloc()}
            path.with_suffix(".new").write_text(json.dumps(found))
            path.with_suffix(".new").rename(path)


if folder := os.environ.get("REPORTS"):
    threading.Thread(
        target=keep_reporting, args=[Path(folder, str(os.getpid()))], daemon=True
    ).start()
