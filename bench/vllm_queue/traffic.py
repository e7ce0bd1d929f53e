"""Scheduler outputs for a vision model, in vLLM's own types."""

import inspect
import random
from typing import Any

import torch
from vllm import SamplingParams
from vllm.multimodal import inputs
from vllm.v1.core.sched.output import NewRequestData, SchedulerOutput

PATCH_VALUES = 1176  # as in Qwen2-VL: 3 channels of 2 frames of 14 x 14 pixels
MOST_RUNNING = 32


def image_request(name: str, tokens: int, images: list[int]) -> Any:
    """A request whose images have these numbers of patches, and whose pixels are all 1."""
    features = []
    for index, patches in enumerate(images):
        pixels = inputs.MultiModalFieldElem(
            data=torch.ones(patches, PATCH_VALUES, dtype=torch.bfloat16),
            field=inputs.MultiModalBatchedField(),
        )
        features.append(
            inputs.MultiModalFeatureSpec(
                data=inputs.MultiModalKwargsItem({"pixel_values": pixels}),
                modality="image",
                identifier=f"{name}-{index}",
                mm_position=inputs.PlaceholderRange(offset=0, length=patches // 4),
            )
        )
    # Releases differ in which of the other fields they require.
    required = {
        field: None
        for field, parameter in inspect.signature(NewRequestData).parameters.items()
        if parameter.default is parameter.empty
    }
    given = {
        "req_id": name,
        "prompt_token_ids": list(range(1000, 1000 + tokens)),
        "mm_features": features,
        "sampling_params": SamplingParams(),
        "block_ids": (list(range(tokens // 16)),),
        "num_computed_tokens": 0,
    }
    return NewRequestData(**required | given)


def scheduler_output(new: list[Any], finished: set[str]) -> Any:
    output = SchedulerOutput.make_empty()
    output.scheduled_new_reqs = new
    output.finished_req_ids = finished
    output.num_scheduled_tokens = {request.req_id: len(request.prompt_token_ids) for request in new}
    output.total_num_scheduled_tokens = sum(output.num_scheduled_tokens.values())
    return output


def pixel_count(request: Any) -> int:
    return sum(feature.data["pixel_values"].data.numel() for feature in request.mm_features)


class Traffic:
    """The same requests in every run: a burst of 25 steps in each 100, and a trickle between."""

    def __init__(self) -> None:
        self._random = random.Random(1)
        self._step = 0
        self._running: dict[str, tuple[int, int]] = {}  # each one's last step and image bytes

    @property
    def image_bytes(self) -> int:
        """What the worker has to hold."""
        return sum(size for _, size in self._running.values())

    def step(self) -> Any:
        self._step += 1
        finished = {name for name, (last, _) in self._running.items() if last < self._step}
        for name in finished:
            del self._running[name]
        draw = self._random.randint
        arrivals = draw(0, 3) if self._step % 100 < 25 else draw(0, 4) // 4
        new = []
        for index in range(min(arrivals, MOST_RUNNING - len(self._running))):
            images = [draw(64, 2048) for _ in range(draw(1, 3))]
            new.append(image_request(f"{self._step}-{index}", draw(100, 4000), images))
            self._running[new[-1].req_id] = (self._step + draw(4, 40), 2 * pixel_count(new[-1]))
        return scheduler_output(new, finished)

    def finish_all(self) -> Any:
        finished, self._running = set(self._running), {}
        return scheduler_output([], finished)
