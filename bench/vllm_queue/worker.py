"""The worker process: vLLM's plugins, then its WorkerProc.worker_busy_loop."""

import gc
import sys
from multiprocessing.connection import Connection
from typing import Any

import torch
from vllm.distributed.device_communicators.shm_broadcast import MessageQueue
from vllm.plugins import load_general_plugins
from vllm.v1.executor.multiproc_executor import WorkerProc


class StandInWorker:
    """Has no model. Like vLLM's, it keeps a request's tokens and images until it finishes."""

    def __init__(self) -> None:
        self.requests: dict[str, tuple[list[int], list[Any]]] = {}

    def execute_model(self, output: Any) -> dict[str, int]:
        """Returns the sum of each new request's pixels."""
        for name in output.finished_req_ids:
            del self.requests[name]
        sums = {}
        for request in output.scheduled_new_reqs:
            self.requests[request.req_id] = (request.prompt_token_ids, request.mm_features)
            images = (feature.data["pixel_values"].data for feature in request.mm_features)
            sums[request.req_id] = sum(int(image.to(torch.float32).sum()) for image in images)
        return sums

    def sample_tokens(self, grammar: None) -> dict[str, int]:
        return {name: len(tokens) for name, (tokens, _) in self.requests.items()}

    def next_kv_transfer_poll_time(self) -> None:
        return None


def main(engine: Connection) -> None:
    load_general_plugins()
    # Its constructor would look for a GPU and load a model.
    process = WorkerProc.__new__(WorkerProc)
    process.rank = 0
    process.worker = StandInWorker()
    process.use_async_scheduling = False
    process.rpc_broadcast_mq = MessageQueue.create_from_handle(engine.recv(), 0)
    process.worker_response_mq = MessageQueue(1, 0, connect_ip="127.0.0.1")
    engine.send(process.worker_response_mq.export_handle())
    process.rpc_broadcast_mq.wait_until_ready()
    process.worker_response_mq.wait_until_ready()
    gc.freeze()  # as vLLM does once it has started
    process.worker_busy_loop()


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
