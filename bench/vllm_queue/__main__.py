"""Measures a vLLM worker's RSS under glibc and under epochalloc. No GPU or model takes part."""

import argparse
import importlib.metadata
import statistics
import time
from collections.abc import Mapping

from bench import BenchError, allocators, console
from bench.console import MIB
from bench.memory import anonymous_bytes

PAUSE_SECONDS = 0.005  # between steps, when the worker's memory is read
IDLE_SECONDS = 3
COLUMNS = ("At start", "Images held", "Between steps", "Highest", "Idle", "ms a step")


def measure(transport: str, environment: Mapping[str, str], steps: int) -> list[float]:
    """One worker's row: see COLUMNS."""
    from bench.vllm_queue.session import session
    from bench.vllm_queue.traffic import Traffic

    traffic = Traffic()
    resident, held, seconds = [], [], 0.0
    with session(transport, environment) as worker:
        worker.call("sample_tokens", None)
        time.sleep(IDLE_SECONDS)
        start = anonymous_bytes(worker.pid)
        for _ in range(steps):
            output = traffic.step()
            began = time.perf_counter()
            worker.call("execute_model", output)
            worker.call("sample_tokens", None)
            seconds += time.perf_counter() - began
            time.sleep(PAUSE_SECONDS)
            resident.append(anonymous_bytes(worker.pid))
            held.append(traffic.image_bytes)
        worker.call("execute_model", traffic.finish_all())
        time.sleep(IDLE_SECONDS)
        idle = anonymous_bytes(worker.pid)
    sizes = (start, statistics.mean(held), statistics.mean(resident), max(resident), idle)
    return [*(size / MIB for size in sizes), 1000 * seconds / steps]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.vllm_queue", description=__doc__)
    parser.add_argument("--steps", type=console.count, default=600, help="default: %(default)s")
    parser.add_argument("--rounds", type=console.count, default=1, help="medians are shown")
    options = parser.parse_args()
    try:
        version = importlib.metadata.version("vllm")
    except importlib.metadata.PackageNotFoundError:
        raise BenchError("vLLM is not installed; `make bench-vllm-queue` sets it up") from None
    from bench.vllm_queue.session import TRANSPORTS

    found, missing = allocators.find_working(["glibc", "epochalloc"], {})
    if missing:
        raise BenchError(console.missing_note(missing).strip())
    runs: dict[tuple[str, str], list[list[float]]] = {
        (transport, name): [] for transport in TRANSPORTS for name in found
    }
    with console.progress() as progress:
        for transport, name in progress.track([*runs] * options.rounds, description="Workers"):
            row = measure(transport, found[name].environment(), options.steps)
            runs[transport, name].append(row)
    rows = [
        [", ".join(key), *(f"{statistics.median(x):.0f}" for x in zip(*rounds, strict=True))]
        for key, rounds in runs.items()
    ]
    print(f"The worker's anonymous RSS in MiB, over {options.steps} steps\n")
    print(console.markdown_table([f"vLLM {version}", *COLUMNS], rows))


if __name__ == "__main__":
    console.run(main)
