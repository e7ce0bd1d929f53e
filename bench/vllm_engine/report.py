"""The runs as tables and as a picture."""

import statistics
from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from bench import console
from bench.compare.plots import COLOURS
from bench.vllm_engine.measure import Run


def memory_table(runs: Mapping[str, Run]) -> str:
    rows = [
        [f"{process}, {name}", *(f"{mib:.0f}" for mib in run.memory(process))]
        for process in _processes(runs)
        for name, run in runs.items()
    ]
    header = ["Anonymous RSS, MiB", "At start", "Mean", "Highest", "After a burst", "At end"]
    return console.markdown_table(header, rows)


def latency_table(runs: Mapping[str, Run]) -> str:
    def row(run: Run) -> list[float]:
        first = [reply.first_token_seconds for reply in run.replies]
        whole = [reply.seconds for reply in run.replies]
        spreads = [f(times) for times in (first, whole) for f in (statistics.median, max)]
        return [*spreads, run.busy_seconds]

    header = [
        "Seconds",
        "First token, median",
        "longest",
        "Answer, median",
        "longest",
        "All bursts",
    ]
    rows = [[name, *(f"{seconds:.2f}" for seconds in row(run))] for name, run in runs.items()]
    return console.markdown_table(header, rows)


def plot(runs: Mapping[str, Run], path: Path) -> None:
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    for index, process in enumerate(_processes(runs), 1):
        axes = figure.add_subplot(2, 2, index, title=process, xlabel="seconds", ylabel="MiB")
        for name, run in runs.items():
            seconds, mib = zip(*((at, read[process]) for at, read in run.series), strict=True)
            axes.plot(seconds, mib, color=COLOURS[name], label=name)
    axes.legend()
    figure.suptitle("vLLM's anonymous resident memory")
    figure.savefig(path, dpi=100)


def _processes(runs: Mapping[str, Run]) -> list[str]:
    return list(next(iter(runs.values())).rests[0])
