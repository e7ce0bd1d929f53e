"""vLLM: an epoch for each RPC that a worker dequeues, and for each step of the engine."""

import weakref
from types import ModuleType
from typing import Any

from epochalloc import _native
from epochalloc.integrations._open_epoch import OpenEpoch
from epochalloc.integrations._patching import function_of, mark_methods, or_unmarked, replaces


def patch_engine(core: ModuleType) -> None:
    # The engine picks one of the two as it starts, after it has loaded the plugins.
    mark_methods(core.EngineCore, dict.fromkeys(("step", "step_with_batch_queue"), "vllm:step"))
    _label_thread(core.EngineCoreProc, "process_input_sockets", "vllm:input")
    _label_thread(core.EngineCoreProc, "process_output_sockets", "vllm:output")


def _label_thread(engine: type, name: str, label: str) -> None:
    """These threads decode and encode beside the steps, whose ends release for them too."""
    loop = function_of(engine, name, takes=1)

    @replaces(engine, name)
    def labelled(*args: Any, **kwargs: Any) -> Any:
        _native.label_context(label)
        return loop(*args, **kwargs)


def patch_worker(executor: ModuleType) -> None:
    _mark_busy_loop(executor.WorkerProc)
    # Ray's subclass for an actor has its own copy of each method, from before the plugins loaded.
    classes = executor.WorkerProc.__subclasses__()
    for subclass in classes:
        classes += subclass.__subclasses__()
        if "worker_busy_loop" in vars(subclass):
            _mark_busy_loop(subclass)


def _mark_busy_loop(process: type) -> None:
    busy_loop = function_of(process, "worker_busy_loop", takes=1)

    @replaces(process, "worker_busy_loop")
    def worker_busy_loop(self: Any, *args: Any, **kwargs: Any) -> Any:
        cycle = OpenEpoch()
        with or_unmarked("vllm"):
            # This queue alone: its class also carries replies and broadcasts between ranks.
            _mark_dequeues(self.rpc_broadcast_mq, cycle)
        try:
            return busy_loop(self, *args, **kwargs)
        finally:
            cycle.end()


def _mark_dequeues(queue: Any, cycle: OpenEpoch) -> None:
    """A cycle lasts until the worker turns to the queue, so memory goes back before it waits."""
    function_of(type(queue), "dequeue", takes=1)
    # By way of the class and a weak reference, so that the queue is in no reference cycle.
    reference = weakref.ref(queue)
    unmarked = type(queue).dequeue

    def dequeue(*args: Any, **kwargs: Any) -> Any:
        cycle.begin("vllm:dequeue")
        request = unmarked(reference(), *args, **kwargs)
        if isinstance(request, tuple) and request:
            # Where it is not a name, the method is a pickled function.
            cycle.rename(f"vllm:{request[0]}" if isinstance(request[0], str) else "vllm:(function)")
        return request

    queue.dequeue = dequeue

    # From 0.35 it waits here instead, for as long as a KV transfer is under way.
    if (spin := getattr(type(queue), "spin_until_readable", None)) is not None:

        def spin_until_readable(*args: Any, **kwargs: Any) -> Any:
            cycle.end()
            return spin(reference(), *args, **kwargs)

        queue.spin_until_readable = spin_until_readable
