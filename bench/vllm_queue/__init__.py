"""vLLM's own MessageQueue and worker loop on the CPU, round a stand-in for the model."""

import os

# vLLM reads these as it is imported, here and in the worker.
os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    HF_HUB_OFFLINE="1",
    VLLM_HOST_IP="127.0.0.1",
    VLLM_LOGGING_LEVEL="ERROR",
    VLLM_LOGGING_STREAM="ext://sys.stderr",
)
