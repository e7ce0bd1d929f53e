"""Worker workloads. Each is seeded, so every allocator gets the same messages.

A workload's module has `frames(count)`, which yields the frames of `count` messages, and, unless
its worker is the C++ one, a class `Handler` whose `handle(tape)` takes one message from the tape
and returns a checksum.
"""

from dataclasses import dataclass

# What a Python worker passes to gc.set_threshold, with commas between.
THRESHOLDS_VARIABLE = "BENCH_GC_THRESHOLDS"


@dataclass(frozen=True)
class Workload:
    name: str
    summary: str
    messages: int  # at scale 1: about a second of work for glibc
    native: bool = False

    @property
    def module(self) -> str:
        return f"{__name__}.{self.name.replace('-', '_')}"


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("rpc-c10", "token lists and images, tensors pickled through c10", 300),
        Workload("rpc-buffers", "the same, tensors sent as pickle-5 buffers", 300),
        Workload("minilm", "all-MiniLM-L6-v2 on texts of varying length", 12),
        Workload("documents", "JSON bodies of which a few records are kept", 80),
        Workload("threads", "a pool of 12 threads that converts images", 60),
        Workload("libtorch", "the C++ LibTorch worker", 80, native=True),
    )
}
