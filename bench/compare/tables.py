"""The results as Markdown."""

from collections.abc import Mapping, Sequence

from bench.compare.figures import Comparison
from bench.compare.setups import BASELINE
from bench.console import markdown_table
from bench.workloads import WORKLOADS

EPOCH_SETUPS = ("epochalloc", "epochalloc-purge", "epochalloc-unmarked")
PACER_SETUPS = ("tcmalloc", "tcmalloc-gc", "epochalloc-unpaced", "epochalloc", "epochalloc-gc")


def _ratio(value: float, baseline: float) -> str:
    return f"{value / baseline:.2f}x" if baseline else "-"


def _details(name: str, result: Comparison) -> str:
    base = result.setups[BASELINE.name]
    live = result.live_series_mib
    rows = [["live bytes", f"{result.live_mib:.1f}", "", f"{live[-1]:.1f}", "", "", ""]]
    rows += [
        [
            setup,
            *(f"{size:.1f}" for size in (row.between_mib, row.peak_mib, row.idle_mib)),
            _ratio(row.seconds, base.seconds),
            _ratio(row.cpu_seconds, base.cpu_seconds),
            _ratio(row.p99_seconds, base.p99_seconds),
        ]
        for setup, row in result.setups.items()
    ]
    header = ["Setup", "Between (MiB)", "Peak (MiB)", "Idle (MiB)", "Time", "CPU", "p99"]
    caption = f"{len(live)} messages, which take glibc {base.seconds:.2f} s."
    if result.forked:
        caption += " Sizes are a forked child's private memory."
    return f"### {name}: {WORKLOADS[name].summary}\n\n{caption}\n\n{markdown_table(header, rows)}"


def _overview(title: str, results: Mapping[str, Comparison], setups: Sequence[str]) -> str:
    def cell(result: Comparison, setup: str) -> str:
        row, base = result.setups[setup], result.setups[BASELINE.name]
        return f"{round(row.between_mib)} at {_ratio(row.seconds, base.seconds)}"

    rows = [["live bytes", *(f"{result.live_mib:.0f}" for result in results.values())]]
    rows += [[setup, *(cell(result, setup) for result in results.values())] for setup in setups]
    caption = "MiB between messages, and time against glibc's."
    return f"### {title}\n\n{caption}\n\n{markdown_table(['Setup', *results], rows)}"


def report(results: Mapping[str, Comparison]) -> str:
    setups = list(next(iter(results.values())).setups)
    sections = [_details(name, result) for name, result in results.items()]
    if set(EPOCH_SETUPS) <= set(setups):
        sections.append(_overview("What epochs are worth", results, EPOCH_SETUPS))
    if set(PACER_SETUPS) <= set(setups):
        sections.append(_overview("What the pacer is worth", results, PACER_SETUPS))
    sections.append(_overview("All workloads", results, setups))
    return "\n\n".join(sections)
