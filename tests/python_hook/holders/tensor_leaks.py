"""Leaks of native storage. Prints each one's first holder."""

import gc
import json
import time

import epochalloc

epochalloc.install()

import numpy as np  # noqa: E402
import torch  # noqa: E402

COUNT = 24
KEPT = None
torch.set_num_threads(1)


def slowly():
    """The sampler thins out above 500 samples a second, and might then miss a whole leak."""
    for number in range(COUNT):
        time.sleep(0.005)
        yield number


def tensors():
    return [torch.ones(1 << 18) for _ in slowly()]


def views():
    return {number: torch.ones(384, 1024)[0] for number in slowly()}


def graph():
    layer = torch.nn.Linear(512, 512)
    total = torch.zeros(())
    for _ in slowly():
        total = total + layer(torch.ones(256, 512)).tanh().mean()
    return total


def losses():
    layer = torch.nn.Linear(512, 512)
    return [layer(torch.ones(256, 512)).tanh().mean() for _ in slowly()]


def storages():
    return [tensor.untyped_storage() for tensor in tensors()]


def arrays_of_tensors():
    return [tensor.numpy() for tensor in tensors()]


def arrays():
    return [np.ones(1 << 17) for _ in slowly()]


def array_views():
    return [np.ones(1 << 17)[100:110] for _ in slowly()]


def object_array():
    table = np.empty(COUNT, dtype=object)
    for index in slowly():
        table[index] = {"pixels": bytes(1 << 20)}
    return table


if __name__ == "__main__":
    found = {}
    natives = (arrays, array_views, object_array) if epochalloc.install().malloc else ()
    for leak in (tensors, views, graph, losses, storages, arrays_of_tensors, *natives):
        KEPT = leak()
        found[leak.__name__] = epochalloc.diagnose(holders=True).holders[0].as_dict()
        KEPT = None
        gc.collect()
    print(json.dumps(found))
