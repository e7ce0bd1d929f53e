"""An embedding service with a leak behind each endpoint. All allocate at one line of a library."""

import functools
import gc
import itertools
import logging.handlers

import fastapi
import torch
import transformers

import epochalloc

torch.set_num_threads(1)
CONFIG = transformers.BertConfig(
    vocab_size=64, hidden_size=512, num_hidden_layers=0, num_attention_heads=1
)
MODEL = transformers.BertModel(CONFIG).eval()
CLS_CACHE = {}
STATE = {"failure": RuntimeError("kernel did not compile")}
NUMBERS = itertools.count()

logging.root.addHandler(logging.handlers.BufferingHandler(10_000))
app = fastapi.FastAPI()


class Job:
    def __init__(self):
        self.hidden = encode()
        self.on_done = functools.partial(id, self)


@torch.no_grad()
def encode():
    return MODEL(torch.ones(1, 512, dtype=torch.long)).last_hidden_state


def predict():
    batch = encode()
    raise ValueError(f"{len(batch)} rows are too few")


@app.get("/cache")
def cache():
    CLS_CACHE[f"customer{next(NUMBERS)}"] = encode()[0, 0]


@app.get("/log")
def log():
    try:
        predict()
    except ValueError:
        logging.exception("no prediction")


@app.get("/cycle")
def cycle():
    gc.disable()
    Job().on_done()


@app.get("/reraise")
def reraise():
    batch = encode()
    try:
        raise STATE["failure"]
    except RuntimeError:
        return len(batch)


@app.get("/diagnosis")
def diagnosis():
    return epochalloc.diagnose(holders=True).as_dict()


@app.get("/mend")
def mend():
    CLS_CACHE.clear()
    logging.root.handlers[0].flush()
    STATE["failure"].__traceback__ = None
    gc.enable()
    gc.collect()
