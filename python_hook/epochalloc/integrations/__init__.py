"""Marks the messages of vLLM, SGLang, Celery, Ray, uvicorn, gunicorn and DataLoader as epochs.

A preloaded process needs none of this: there the integrations switch on by themselves.
"""

import os

import _epochalloc_startup as _startup
from epochalloc import _hooks

__all__ = ["enable"]


def enable() -> None:
    """Calls `epochalloc.install()` and switches the integrations on, here and in child processes.

    Under EPOCHALLOC_INTEGRATIONS=0 the integrations stay off. Calling this again is harmless.
    """
    _hooks.install()
    if _startup.setting() is not False:
        os.environ[_startup.SETTING] = "1"
        _startup.watch()
