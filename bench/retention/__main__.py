"""Records the workloads' demand for memory, and replays it under several retention policies."""

import argparse
import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import BenchError, console, native
from bench.allocators import Allocator
from bench.compare.worker_process import WorkerProcess
from bench.workloads import WORKLOADS, Workload, tape

PYTHON_WORKLOADS = {name: workload for name, workload in WORKLOADS.items() if not workload.native}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.retention", description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path, help="replay these, and record nothing")
    parser.add_argument(
        "--workloads",
        type=console.names_from(PYTHON_WORKLOADS),
        default=["rpc-c10", "documents", "threads"],
        help=f"comma-separated, from {', '.join(PYTHON_WORKLOADS)}",
    )
    parser.add_argument("--scale", type=console.positive, default=5, help="times as many messages")
    parser.add_argument(
        "--prices",
        type=console.positive,
        nargs=2,
        default=[650, 80],
        metavar=("SMALL", "LARGE"),
        help="microseconds to release a MiB and fault it in again, for small and large blocks",
    )
    parser.add_argument(
        "--output", type=Path, default=native.BUILD / "retention", help="folder for the traces"
    )
    return parser.parse_args()


def record(workload: Workload, scale: float, recorder: Path, trace: Path) -> Path:
    count = max(2, round(workload.messages * scale))
    with tempfile.TemporaryDirectory() as folder:
        messages = Path(folder, "tape")
        tape.record(messages, importlib.import_module(workload.module).frames(count))
        settings = {"PYTHONMALLOC": "malloc", "RETENTION_TRACE": str(trace.resolve())}
        worker = WorkerProcess(
            workload.name,
            [sys.executable, "-m", "bench.workloads.worker", workload.name, messages, "purge"],
            Allocator("glibc", str(recorder)).environment(settings),
        )
        try:
            for command in ["start"] + ["next"] * count:
                worker.ask(command)
        finally:
            worker.close()
    return trace


def replay(program: Path, trace: Path, prices: list[float]) -> dict[str, str]:
    """For each policy, the MiB that it keeps and the share of time that it spends."""
    command = [str(program), str(trace), *map(str, prices)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BenchError(f"{trace} cannot be read, or is no trace of two messages or more")
    rows = (line.split("\t") for line in done.stdout.splitlines())
    return {policy: f"{float(kept):.0f} at {float(share):.1%}" for policy, share, kept in rows}


def main() -> None:
    args = parse_arguments()
    built = native.build_micro()
    traces: list[Path] = args.traces
    if not traces:
        args.output.mkdir(parents=True, exist_ok=True)
        recorder = built / "lib" / "libretention_record.so"
        traces = [
            record(WORKLOADS[name], args.scale, recorder, args.output / f"{name}.trace")
            for name in args.workloads
        ]
    columns = [replay(built / "bin" / "retention_replay", trace, args.prices) for trace in traces]
    rows = [[policy, *(column[policy] for column in columns)] for policy in columns[0]]
    print(console.markdown_table(["MiB kept, at a share of time", *(t.stem for t in traces)], rows))


if __name__ == "__main__":
    console.run(main)
