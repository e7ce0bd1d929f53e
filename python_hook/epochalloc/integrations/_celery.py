"""Celery: an epoch for each task, from decoding its arguments to storing its result."""

import importlib
from types import ModuleType
from typing import Any

from epochalloc.integrations._patching import function_of, mark_calls, or_unmarked
from epochalloc.integrations._prefork import freeze_children_of

_TRACERS = ("fast_trace_task", "trace_task_ret")


def patch_prefork_pool(prefork: ModuleType) -> None:
    # The parent pickles a tracer by name, which fails unless the name still leads to the function
    # that it holds. So only the children, which look the name up for each task, are patched.
    for name in _TRACERS:
        function_of(importlib.import_module("celery.app.trace"), name, takes=1)
    freeze_children_of(importlib.import_module("billiard.pool").Pool, "_create_worker_process")
    prefork.signals.worker_process_init.connect(_patch_child, weak=False)


def _patch_child(**_: object) -> None:
    with or_unmarked("celery"):
        for name in _TRACERS:
            mark_calls(importlib.import_module("celery.app.trace"), name, _task_label)


def patch_in_process_pool(pool: ModuleType) -> None:
    function_of(pool, "apply_target", takes=2)
    mark_calls(pool, "apply_target", lambda args: _task_label(args[1] if len(args) > 1 else ()))


def _task_label(tracer_args: Any) -> str:
    # A worker refuses the names that are not registered before they get here.
    name = tracer_args[0] if isinstance(tracer_args, tuple | list) and tracer_args else None
    return f"celery:{name}" if isinstance(name, str) else "celery:(task)"
