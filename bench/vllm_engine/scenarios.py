"""The models, and the requests that they get: the same in every run."""

import base64
import io
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.vllm_engine.server import vllm_command

TEXT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = [
    "the",
    "worker",
    "reads",
    "a",
    "long",
    "report",
    "and",
    "sends",
    "each",
    "page",
    "to",
    "one",
    "of",
    "many",
    "small",
    "models",
    "that",
    "answer",
    "with",
    "short",
    "notes",
    "about",
    "price",
    "time",
    "place",
    "weather",
    "music",
    "history",
    "food",
    "travel",
    "or",
    "work",
]  # each is one token


@dataclass(frozen=True)
class Scenario:
    command: Callable[[Path], list[str]]  # given a folder for its files
    burst: Callable[[random.Random, int], list[object]]  # the contents of so many requests
    requests: int  # in a burst, by default
    answer_tokens: int


def _words(draw: random.Random, count: int) -> str:
    return " ".join(draw.choices(WORDS, k=count))


def _questions(draw: random.Random, requests: int) -> list[object]:
    """About one new document. The prefix cache has it computed once, which a CPU can afford."""
    document = _words(draw, draw.randint(1500, 3000))
    return [f"{document}\n{_words(draw, draw.randint(10, 100))}?" for _ in range(requests)]


def _picture(draw: random.Random) -> object:
    from PIL import Image

    size = (draw.randint(400, 1600), draw.randint(400, 1200))
    file = io.BytesIO()
    Image.frombytes("RGB", (32, 32), draw.randbytes(3 * 32 * 32)).resize(size).save(file, "JPEG")
    url = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _albums(draw: random.Random, requests: int) -> list[object]:
    def album() -> object:
        pictures = [_picture(draw) for _ in range(draw.randint(1, 3))]
        return [*pictures, {"type": "text", "text": _words(draw, draw.randint(100, 1000))}]

    return [album() for _ in range(requests)]


def _vision_command(folder: Path) -> list[str]:
    from bench.vllm_engine.vision_model import write_model

    write_model(folder / "model", TEXT_MODEL)
    # vLLM would otherwise keep up to 4 GiB of images on purpose, under any allocator.
    return vllm_command(str(folder / "model"), "--load-format=dummy", "--mm-processor-cache-gb=0")


SCENARIOS = {
    "text": Scenario(lambda _: vllm_command(TEXT_MODEL), _questions, 16, answer_tokens=8),
    "images": Scenario(_vision_command, _albums, 24, answer_tokens=8),
}
