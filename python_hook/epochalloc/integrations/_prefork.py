"""Prepares a master's forks. Their cycle collector has to stay off the objects that they inherit.

A full collection writes to every object that it tracks, and so copies the parent's pages.
"""

import functools
from types import ModuleType
from typing import Any

import _epochalloc_startup as _startup
from epochalloc import _native
from epochalloc.integrations import _recycling
from epochalloc.integrations._patching import function_of, replaces


def freeze_children_of(owner: object, name: str) -> None:
    """The method `owner.name` starts workers. Those that it forks freeze what they inherit."""
    start_workers = function_of(owner, name, takes=1)
    if not _native.wants_pacer():
        return

    @replaces(owner, name)
    def start_frozen_workers(*args: Any, **kwargs: Any) -> Any:
        _startup.threads_forking_workers.add(_startup.get_ident())
        try:
            return start_workers(*args, **kwargs)
        finally:
            _startup.threads_forking_workers.discard(_startup.get_ident())


def prepare_recycling(owner: object, name: str) -> None:
    """The method `owner.name` forks a worker. Only a process that calls it is a master."""
    if _native.recycle_bytes():
        start_worker = getattr(owner, name)

        @functools.wraps(start_worker)
        def start_recycled_worker(*args: Any, **kwargs: Any) -> Any:
            _recycling.prepare_master()
            return start_worker(*args, **kwargs)

        setattr(owner, name, start_recycled_worker)


def patch_gunicorn(arbiter: ModuleType) -> None:
    freeze_children_of(arbiter.Arbiter, "spawn_worker")
    prepare_recycling(arbiter.Arbiter, "spawn_worker")


def patch_dataloader(dataloader: ModuleType) -> None:
    freeze_children_of(dataloader._MultiProcessingDataLoaderIter, "__init__")
