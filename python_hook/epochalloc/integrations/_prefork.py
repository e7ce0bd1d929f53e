"""Keeps a forked worker's cycle collector off the objects that it has inherited.

A full collection writes to every object that it tracks, and so copies the parent's pages.
"""

import gc
import os
from types import ModuleType
from typing import Any

from epochalloc import _native
from epochalloc.integrations._patching import function_of, replaces


def freeze_inherited() -> None:
    if _native.wants_pacer():
        gc.freeze()


def freeze_before(owner: object, name: str) -> None:
    """`owner.name` is the first thing that a new worker runs."""
    original = function_of(owner, name, takes=1)
    parent = os.getpid()

    @replaces(owner, name)
    def begin(*args: Any, **kwargs: Any) -> Any:
        # A worker that was spawned has patched itself, and inherits nothing.
        if os.getpid() != parent:
            freeze_inherited()
        return original(*args, **kwargs)


def patch_gunicorn(base: ModuleType) -> None:
    freeze_before(base.Worker, "init_process")
