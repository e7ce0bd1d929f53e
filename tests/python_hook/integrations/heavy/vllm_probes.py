"""What test_vllm.py runs inside a worker, and an engine to run as a process of its own."""

import contextlib
import queue
import time
import weakref
from collections import deque
from concurrent.futures import Future
from unittest import mock

import epochalloc
from tests.python_hook.integrations.ways import labels, seen
from tests.support.child import report

earlier_messages = weakref.WeakSet()


class Tracer:
    """Goes in a message, and tells what was open as it was unpickled and whether it lives on."""

    def __reduce__(self):
        return (arrive, ())


def arrive():
    tracer = Tracer()
    tracer.label = seen()["label"]
    return tracer


def look(worker, tracer):
    found = seen() | {
        "labels": labels(),
        "label_on_arrival": tracer.label,
        "earlier_messages_alive": len(earlier_messages),
        "live_bytes": epochalloc.stats().live_bytes,
    }
    earlier_messages.add(tracer)
    return found


def start_kv_transfer(worker):
    """It stays under way for good. Each poll notes what is open."""
    worker.polls = []
    worker.next_kv_transfer_poll_time = lambda: time.monotonic() + 0.001
    worker.poll_kv_transfers = lambda: worker.polls.append(seen())
    return seen()["ended"]


def kv_polls(worker):
    return [[poll["label"], poll["ended"]] for poll in worker.polls]


def run_engine(step_name, steps=3):
    """vLLM's own busy loop and step, with mocks for the scheduler and the model's executor."""
    from vllm.v1.engine.core import EngineCoreProc

    from bench.vllm_queue.traffic import image_request, scheduler_output

    class Engine(EngineCoreProc):
        prefill_schedule_interval = 1
        num_executed_steps = 0

        def __init__(self):
            self.vllm_config = mock.MagicMock()
            self.vllm_config.observability_config.enable_logging_iteration_details = False

        def __getattr__(self, name):
            """Every option is off, and every other part is a mock."""
            part = mock.MagicMock(name=name)
            part.__bool__.return_value = False
            return part

    observed = []

    def execute_model(output, **options):
        observed.append(seen())
        future = Future()
        future.set_result(mock.MagicMock())
        return future

    engine = Engine()
    engine.scheduler = mock.MagicMock()
    engine.scheduler.schedule = lambda *_: scheduler_output([image_request("a", 16, [64])], set())
    engine.scheduler.update_from_output.return_value = {}
    engine.model_executor = mock.MagicMock(execute_model=execute_model)
    engine.input_queue, engine.aborts_queue = queue.Queue(), queue.Queue()
    engine._handle_shutdown = mock.Mock(side_effect=[True] * steps + [False])
    engine._deferred_inputs, engine.deferred_step = (), None
    engine.batch_queue, engine.batch_queue_size = deque(), steps + 1
    engine.step_fn = getattr(engine, step_name)
    with contextlib.suppress(SystemExit):
        engine.run_busy_loop()
    return [[step["label"], step["ended"]] for step in observed]


if __name__ == "__main__":
    from vllm.plugins import load_general_plugins

    load_general_plugins()
    report([run_engine("step"), run_engine("step_with_batch_queue")])
