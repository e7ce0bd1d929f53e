"""A real Hugging Face model embeds batches of texts, and the worker keeps the vectors."""

import functools
import json
import os
import random
from collections.abc import Iterator
from typing import Any

import torch

from bench.workloads.tape import Frame, Tape

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 512
VOCABULARY = "the a worker queue message memory page tensor model returns keeps large small after"


def frames(count: int) -> Iterator[Frame]:
    rng, words = random.Random(7), VOCABULARY.split()
    for serial in range(count):
        lengths = [2 + int(rng.lognormvariate(2.6, 0.8)) for _ in range(rng.randint(1, 3))]
        if serial % 12 == 5:
            lengths += [MOST_TOKENS]
        yield json.dumps([" ".join(rng.choices(words, k=length)) for length in lengths]).encode()


@functools.cache
def load() -> tuple[Any, Any]:
    # Imported here because it takes seconds, and recording has no use for it.
    from transformers import AutoModel, AutoTokenizer

    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    return AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)


class Handler:
    def __init__(self) -> None:
        self.tokenizer, self.model = load()
        self.index: list[torch.Tensor] = []

    def handle(self, tape: Tape) -> int:
        texts = json.loads(tape.receive())
        batch = self.tokenizer(
            texts, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt"
        )
        with torch.inference_mode():
            mask = batch["attention_mask"].unsqueeze(-1)
            vectors = (self.model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
        self.index.append(vectors)
        # The last bits of a float may depend on where its operands lie, so they stay out.
        return int(batch["input_ids"].sum()) + int(vectors.argmax(1).sum())
