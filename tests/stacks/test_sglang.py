"""A whole SGLang server with a real model, on torch's CPU kernels."""

import sys
import time

from bench.vllm_engine.scenarios import TEXT_MODEL
from bench.vllm_engine.server import descendant, serve
from tests.stacks.servers import QUESTION, report_with, reporting
from tests.support.child import wait_until
from tests.support.processes import LAUNCHER

COMMAND = [
    *(sys.executable, "-m", "sglang.launch_server", f"--model-path={TEXT_MODEL}", "--device=cpu"),
    *("--attention-backend=torch_native", "--sampling-backend=pytorch", "--grammar-backend=none"),
    "--max-total-tokens=4096",
]
LABELS = {
    "::scheduler": ["sglang:requests", "sglang:run_batch", "sglang:batch_result"],
    "::detokenizer": ["sglang:detokenize"],
    "launch_server": ["sglang:tokenize", "sglang:output", "http:POST /v1/chat/completions"],
}


def test_the_scheduler_the_tokenizer_and_the_detokenizer_are_marked(tmp_path):
    env = reporting(tmp_path) | {"SGLANG_USE_CPU_ENGINE": "1"}
    with serve([*LAUNCHER, *COMMAND], env, tmp_path / "log") as server:
        assert "Paris" in server.chat(QUESTION, 12).text
        for name, labels in LABELS.items():
            assert report_with(tmp_path, descendant(server.pid, name), *labels)["serves_malloc"]

        def idle_turns_are_no_epochs():
            before = report_with(tmp_path, descendant(server.pid, "::scheduler"))["ended"]
            time.sleep(1)
            return report_with(tmp_path, descendant(server.pid, "::scheduler"))["ended"] == before

        wait_until(idle_turns_are_no_epochs)
    assert "epochalloc:" not in (tmp_path / "log").read_text()
