"""vLLM's own wheel: its plugin loader, message queue, worker loop and engine loop, on the CPU."""

import json
import pickle
import sys

import pytest

from bench import BenchError
from bench.vllm_queue.session import CHUNK_BYTES, TRANSPORTS, session
from bench.vllm_queue.traffic import PATCH_VALUES, image_request, pixel_count, scheduler_output
from tests.python_hook.integrations.heavy import vllm_probes
from tests.python_hook.integrations.ways import switched_on
from tests.support.child import MIB, resident_bytes, wait_until
from tests.support.processes import environment, run

MORE_PATCHES_THAN_A_CHUNK = CHUNK_BYTES // (2 * PATCH_VALUES) + 1


def look(worker):
    return worker.call(pickle.dumps(vllm_probes.look), vllm_probes.Tracer())


def execute(worker, name, images):
    request = image_request(name, 500, images)
    sums = worker.call("execute_model", scheduler_output([request], set()))
    assert sums == {name: pixel_count(request)}


def check_that_memory_goes_back_while_it_waits(worker):
    live_before, before = look(worker)["live_bytes"], resident_bytes(worker.pid)
    names = [str(number) for number in range(50)]
    for name in names:
        execute(worker, name, [300, 1500])
    # A later request outlives them, which in one contiguous heap would pin them all.
    execute(worker, "last", [64])
    assert look(worker)["live_bytes"] > live_before + 190 * MIB
    assert resident_bytes(worker.pid) > before + 100 * MIB
    worker.call("execute_model", scheduler_output([], set(names)))
    wait_until(lambda: resident_bytes(worker.pid) < before + 16 * MIB)


def check_that_no_epoch_is_open_while_it_polls(worker):
    before = worker.call(pickle.dumps(vllm_probes.start_kv_transfer))
    label, ended = wait_until(lambda: worker.call(pickle.dumps(vllm_probes.kv_polls)))[0]
    assert label is None
    assert ended > before


# One test for each worker, because vLLM takes long to import.
@pytest.mark.parametrize(
    ("way", "transport"), [*(("preloaded", name) for name in TRANSPORTS), ("setting", "ring")]
)
def test_each_rpc_is_an_epoch_labelled_by_its_method(way, transport, capfd):
    with session(transport, environment(switched_on(way))) as worker:
        execute(worker, "small", [64, 1024])
        execute(worker, "large", [MORE_PATCHES_THAN_A_CHUNK])
        assert worker.call("sample_tokens", None) == {"small": 500, "large": 500}
        with pytest.raises(BenchError, match="no_such_method"):
            worker.call("no_such_method")
        first, second = look(worker), look(worker)
        if way == "preloaded":
            check_that_memory_goes_back_while_it_waits(worker)
        if hasattr(worker.requests, "spin_until_readable"):
            check_that_no_epoch_is_open_while_it_polls(worker)

    assert (first["ended"], second["ended"]) == (4, 5)
    assert (second["label_on_arrival"], second["label"]) == ("vllm:dequeue", "vllm:(function)")
    methods = ["dequeue", "execute_model", "sample_tokens", "no_such_method", "(function)"]
    assert second["labels"] == [f"vllm:{method}" for method in methods]
    assert second["earlier_messages_alive"] == 0
    assert second["hooked"]
    assert "epochalloc:" not in capfd.readouterr().err


def test_the_plugin_does_nothing_unless_switched_on():
    with session("ring", environment()) as worker:
        execute(worker, "small", [64])
        found = look(worker)
    assert (found["labels"], found["ended"], found["hooked"]) == ([], 0, False)


def test_each_step_of_the_engine_is_an_epoch():
    result = run(
        sys.executable, "-m", vllm_probes.__name__, env=switched_on("preloaded"), timeout=600
    )
    step, step_with_batch_queue = json.loads(result.stdout.splitlines()[-1])
    assert step + step_with_batch_queue == [["vllm:step", ended] for ended in range(6)]
