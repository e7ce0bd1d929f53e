"""Celery: an epoch for each task, from decoding its arguments to storing its result."""

import functools
import importlib
from types import ModuleType
from typing import Any

from epochalloc import _native
from epochalloc.integrations import _recycling
from epochalloc.integrations._patching import Function, function_of, or_unmarked, replaces
from epochalloc.integrations._prefork import freeze_children_of, prepare_recycling

_TRACERS = ("fast_trace_task", "trace_task_ret")


def patch_prefork_pool(prefork: ModuleType) -> None:
    # The parent pickles a tracer by name, which fails unless the name still leads to the function
    # that it holds. So only the children, which look the name up for each task, are patched.
    for name in _TRACERS:
        function_of(importlib.import_module("celery.app.trace"), name, takes=1)
    pool = importlib.import_module("billiard.pool").Pool
    freeze_children_of(pool, "_create_worker_process")
    prepare_recycling(pool, "_create_worker_process")
    prefork.signals.worker_process_init.connect(_patch_child, weak=False)


def _patch_child(**_: object) -> None:
    with or_unmarked("celery"):
        trace = importlib.import_module("celery.app.trace")
        for name in _TRACERS:
            replaces(trace, name)(_marked(getattr(trace, name)))
        if _native.recycle_bytes():
            _recycle_child(importlib.import_module("billiard.pool"))


def patch_in_process_pool(pool: ModuleType) -> None:
    apply_unmarked = function_of(pool, "apply_target", takes=2)

    @replaces(pool, "apply_target")
    def apply_target(target: Function, *args: Any, **kwargs: Any) -> Any:
        with _native.epoch(_task_label(args[0] if args else ())):
            return apply_unmarked(functools.partial(_trace, target), *args, **kwargs)


def _marked(tracer: Function) -> Function:
    def marked(*args: Any, **kwargs: Any) -> Any:
        with _native.epoch(_task_label(args)):
            return _trace(tracer, *args, **kwargs)

    return marked


def _trace(tracer: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Celery stops the whole worker when it hears of a MemoryError, so it must not hear of ours.

    The task has had the real exception by then, and so has the result backend.
    """
    failed_before = _native.failed_messages()
    try:
        result = tracer(*args, **kwargs)
    except MemoryError as error:
        if _native.failed_messages() == failed_before:
            raise
        raise RuntimeError("the task passed its memory limit") from error
    if _native.failed_messages() != failed_before and result[0]:
        failure = result[1].exception
        if isinstance(getattr(failure, "exc", failure), MemoryError):
            try:
                raise RuntimeError("the task passed its memory limit")
            except RuntimeError:
                return (result[0], type(result[1])(), *result[2:])
    return result


def _recycle_child(billiard: Any) -> None:
    """A child retires as under --max-memory-per-child, which asks mem_rss after each task."""
    work, resident_kib = function_of(billiard.Worker, "workloop", takes=1), billiard.mem_rss

    @replaces(billiard.Worker, "workloop")
    def workloop(self: Any, *args: Any, **kwargs: Any) -> Any:
        if recycler := _recycling.start():
            own_maximum = self.max_memory_per_child
            self.max_memory_per_child = maximum = own_maximum or recycler.limit_bytes // 1024 + 1

            def mem_rss() -> Any:
                if recycler.is_due():
                    return max(recycler.private_bytes // 1024, maximum + 1)
                return resident_kib() if own_maximum else 1

            billiard.mem_rss = mem_rss
        return work(self, *args, **kwargs)


def _task_label(tracer_args: Any) -> str:
    # A worker refuses the names that are not registered before they get here.
    name = tracer_args[0] if isinstance(tracer_args, tuple | list) and tracer_args else None
    return f"celery:{name}" if isinstance(name, str) else "celery:(task)"
