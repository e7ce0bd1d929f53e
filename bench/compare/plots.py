"""The results as pictures, with one panel for each workload."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from bench.compare.figures import Comparison
from bench.compare.setups import BASELINE, SETUPS

# Okabe and Ito's palette, which stays distinct with any kind of colour blindness.
COLOURS = {
    "glibc": "#555555",
    "jemalloc": "#0072B2",
    "mimalloc": "#009E73",
    "mimalloc3": "#56B4E9",
    "tcmalloc": "#CC79A7",
    "epochalloc": "#D55E00",
}
MARKERS = {"": "o", "lean": "v", "purge": "s", "unmarked": "D", "gc": "^", "unpaced": "P"}
LIVE_COLOUR = "#F2DFA7"
COLUMNS = 3
LEAST_HEIGHT_INCHES = 4.8  # for a legend of every setup to clear the title

Result = TypeVar("Result")
# By setup: the seconds at which a service's memory was read, and the readings.
Lines = Mapping[str, tuple[Sequence[float], Sequence[float]]]


def _draw_series(axes: Axes, result: Comparison) -> None:
    messages = range(1, len(result.live_series_mib) + 1)
    axes.fill_between(messages, result.live_series_mib, color=LIVE_COLOUR, label="live bytes")
    # A line for each setup would hide the others, so the variants appear only in the other plot.
    for name, row in result.setups.items():
        if name in COLOURS:
            width = 1.8 if name == "epochalloc" else 1.1
            axes.plot(messages, row.series_mib, color=COLOURS[name], linewidth=width, label=name)
    axes.margins(x=0)
    axes.set_ylim(bottom=min(0, axes.dataLim.ymin))
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]


def _draw_trade(axes: Axes, result: Comparison) -> None:
    base = result.setups[BASELINE.name]
    axes.axhspan(0, result.live_mib, color=LIVE_COLOUR, label="live bytes")
    for name, row in result.setups.items():
        allocator, variant = SETUPS[name].allocator, name.partition("-")[2]
        axes.plot(
            row.seconds / base.seconds,
            row.between_mib,
            marker=MARKERS[variant],
            markersize=12 if name == "epochalloc" else 8,
            markerfacecolor="none" if variant else COLOURS[allocator],
            markeredgewidth=1.5,
            color=COLOURS[allocator],
            linestyle="none",
            clip_on=False,
            zorder=3,
            label=name,
        )
    axes.set_xscale("log")
    axes.margins(0.1)
    axes.set_ylim(bottom=min(0, *(row.between_mib for row in result.setups.values())))
    low, high = axes.get_xlim()
    steps = (1, 1.2, 1.5, 2, 3, 4, 6, 8) if high / low < 4 else (1, 2, 3, 5)
    axes.set_xlim(min(low, 0.79), max(high, 1.21))
    axes.xaxis.set_major_locator(LogLocator(subs=steps, numticks=20))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}x"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _draw_service(axes: Axes, lines: Lines) -> None:
    for name, (seconds, mib) in lines.items():
        if name in COLOURS:
            axes.plot(seconds, mib, color=COLOURS[name], linewidth=1, label=name)
    axes.margins(x=0)


def _save(
    path: Path,
    results: Mapping[str, Result],
    draw: Callable[[Axes, Result], None],
    title: str,
    x_label: str,
    forked: bool = False,
) -> Path:
    columns = min(COLUMNS, len(results))
    rows = math.ceil(len(results) / columns)
    height = max(2.9 * rows + 0.9, LEAST_HEIGHT_INCHES)
    figure = Figure(figsize=(max(8, 3.5 * columns + 2), height), layout="constrained")
    for index, (name, result) in enumerate(results.items(), start=1):
        axes = figure.add_subplot(rows, columns, index)
        draw(axes, result)
        axes.set_title(name, loc="left", fontsize=11, fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#E8E8E8")
        axes.set_axisbelow(True)
    figure.suptitle(title, fontsize=13)
    figure.supxlabel(x_label, fontsize=10)
    size = "The child's private memory" if forked else "RSS above the start"
    figure.supylabel(f"{size} (MiB)", fontsize=10)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside right center", frameon=False, labelspacing=0.8)
    figure.savefig(path, dpi=110)
    return path


def save_all(folder: Path, results: Mapping[str, Comparison]) -> list[Path]:
    series_title = "Memory after each message, with every allocator at its defaults"
    trade_title = "Memory between messages against time: the lower left is best"
    forked = any(result.forked for result in results.values())
    return [
        _save(folder / "rss-over-time.png", results, _draw_series, series_title, "Message", forked),
        _save(
            folder / "memory-against-time.png",
            results,
            _draw_trade,
            trade_title,
            "Time against glibc's (log scale)",
            forked,
        ),
    ]


def save_service(path: Path, results: Mapping[str, Lines]) -> Path:
    return _save(
        path, results, _draw_service, "The summed memory of a service's workers", "Seconds"
    )
