"""vLLM: an epoch for each RPC that a worker dequeues, and for each step of the engine."""

import weakref
from types import ModuleType
from typing import Any

from epochalloc.integrations._open_epoch import OpenEpoch
from epochalloc.integrations._patching import function_of, mark_calls, or_unmarked, replaces


def patch_engine(core: ModuleType) -> None:
    # The engine picks one of the two as it starts, after it has loaded the plugins.
    steps = ("step", "step_with_batch_queue")
    for name in steps:
        function_of(core.EngineCore, name, takes=1)
    for name in steps:
        mark_calls(core.EngineCore, name, lambda args: "vllm:step")


def patch_worker(executor: ModuleType) -> None:
    busy_loop = function_of(executor.WorkerProc, "worker_busy_loop", takes=1)

    @replaces(executor.WorkerProc, "worker_busy_loop")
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
    """A cycle lasts until the next dequeue, so that memory goes back before the worker waits."""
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
