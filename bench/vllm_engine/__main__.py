"""Measures a real vLLM server on the CPU, under bursts of long prompts, with each allocator."""

import argparse
import dataclasses
import importlib.metadata
import random
from pathlib import Path

from bench import BenchError, allocators, console
from bench.vllm_engine import report
from bench.vllm_engine.measure import Traffic, measure
from bench.vllm_engine.scenarios import SCENARIOS


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.vllm_engine", description=__doc__)
    default = "default: %(default)s"
    parser.add_argument("--scenario", choices=SCENARIOS, default="text", help=default)
    parser.add_argument(
        "--allocators",
        type=console.names_from(("glibc", "jemalloc", "tcmalloc", "epochalloc")),
        default="glibc,tcmalloc,epochalloc",
        help=default,
    )
    parser.add_argument("--bursts", type=console.count, default=3, help=default)
    parser.add_argument("--requests", type=console.count, help="in a burst")
    parser.add_argument(
        "--pause", type=console.positive, default=3, help=f"seconds after a burst; {default}"
    )
    parser.add_argument("--output", type=Path, default=Path("build/bench-vllm"), help=default)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    try:
        version = importlib.metadata.version("vllm")
    except importlib.metadata.PackageNotFoundError:
        raise BenchError("vLLM is not installed; `make bench-vllm` sets it up") from None
    found, missing = allocators.find_working(options.allocators, {})
    scenario, draw = SCENARIOS[options.scenario], random.Random(1)
    requests = options.requests or scenario.requests
    bursts = [scenario.burst(draw, requests) for _ in range(options.bursts)]
    traffic = Traffic(bursts, scenario.answer_tokens, options.pause)
    folder = options.output / options.scenario
    folder.mkdir(parents=True, exist_ok=True)
    command = scenario.command(folder)

    with console.progress() as progress:
        runs = {
            name: measure(command, found[name], traffic, folder / f"{name}.log")
            for name in progress.track(list(found), description="Servers")
        }
    answers = {name: run.first_answer for name, run in runs.items()}
    if len(set(answers.values())) > 1:
        raise BenchError(f"the same request got different answers: {answers}")

    figures = {name: dataclasses.asdict(run) for name, run in runs.items()}
    console.write_results(folder / "results.json", {"vllm": version, "runs": figures})
    report.plot(runs, folder / "memory.png")
    print(f"vLLM {version}, {options.scenario}: {options.bursts} bursts of {requests} requests\n")
    print(report.memory_table(runs), report.latency_table(runs), sep="\n\n")
    print(f"{console.missing_note(missing)}\nThe plot, the series and the logs are in {folder}")


if __name__ == "__main__":
    console.run(main)
