"""Runs inside a process under test: notes how torch behaves there. Importing it imports torch."""

import copy
import ctypes
import pickle
import threading

import torch

import epochalloc
from tests.support.child import MIB, domain_of

SIZES = (1, 63, 64, 1000, 4096, 70_000, MIB, 2 * MIB, 32 * MIB, 64 * MIB, 256 * MIB)


def torch_bytes():
    return epochalloc.stats().domains["torch"].live_bytes


def domains():
    source = torch.arange(1000)
    made = {
        "operator": source + 1,
        "pickle.loads": pickle.loads(pickle.dumps(source)),
        "deepcopy": copy.deepcopy(source),
        "UntypedStorage": torch.UntypedStorage(1000),
        "resize_": torch.empty(1).resize_(100_000),
    }
    return {how: domain_of(value.data_ptr()) for how, value in made.items()}


def ledger():
    """The torch domain's growth while an unpickled tensor lives, and once a thread drops it."""
    message = pickle.dumps(torch.ones(4 * MIB, dtype=torch.uint8))
    before = torch_bytes()
    held = [pickle.loads(message)]
    grown = torch_bytes() - before
    thread = threading.Thread(target=held.clear)
    thread.start()
    thread.join()
    return [grown, torch_bytes() - before]


def layout():
    """Reads past the end of each block, as vectorised kernels do, and notes its alignment."""
    tensors = [torch.empty(size, dtype=torch.uint8) for size in SIZES for _ in range(8)]
    for tensor in tensors:
        ctypes.string_at(tensor.data_ptr() + tensor.numel(), 64)
    return sorted({tensor.data_ptr() % 64 for tensor in tensors})


def profile():
    message = pickle.dumps(torch.ones(5000))
    with torch.autograd.profiler.profile(profile_memory=True) as profiler:
        kept = torch.empty(1000) + pickle.loads(message)[:1000]
        del kept
    return sorted(
        [event.key, event.cpu_memory_usage, event.self_cpu_memory_usage]
        for event in profiler.key_averages()
        if event.cpu_memory_usage
    )


def out_of_memory():
    try:
        torch.empty(1 << 60, dtype=torch.uint8)
    except Exception as error:
        return [type(error).__name__, str(error).splitlines()[0]]


def later_library(path):
    """A library that is loaded only now allocates a block and frees it."""
    later = ctypes.CDLL(path)
    later.call_alloc.restype = ctypes.c_void_p
    before = torch_bytes()
    block = later.call_alloc(ctypes.c_size_t(1000))
    domain = domain_of(block)
    later.call_free(ctypes.c_void_p(block))
    return [domain, torch_bytes() - before]


def everything(library):
    return {
        "domains": domains(),
        "ledger": ledger(),
        "misalignments": layout(),
        "empty": torch.empty(0).data_ptr(),
        "profile": profile(),
        "out_of_memory": out_of_memory(),
        "later_library": later_library(library),
        # oneDNN takes its scratch memory through the allocator's raw interface.
        "convolution": torch.conv2d(torch.ones(2, 8, 64, 64), torch.ones(8, 8, 3, 3)).sum().item(),
    }
