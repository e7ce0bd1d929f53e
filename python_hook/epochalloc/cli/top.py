"""epochalloc top"""

import argparse
import contextlib
import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from epochalloc._observe import UnreadableError
from epochalloc._observe.snapshot import Snapshot
from epochalloc._observe.workers import all_workers
from epochalloc._printable import printable
from epochalloc._text import size
from epochalloc.cli import _target

FIGURES = ("RSS", "Live", "Cached", "Fragm.", "Outside")
STYLES = {"steady": "green", "leak": "bold red", "outside": "bold red", "unknown": "dim"}
LINES_BESIDE_ROWS = 4  # the title, the headings, the total and the last line
WIDE_COLUMNS = 110


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--interval", metavar="SECONDS", type=_target.seconds, default=1.0, help="default: 1"
    )
    parser.add_argument("--once", action="store_true", help="print once, as it does into a pipe")


def execute(options: argparse.Namespace) -> int:
    console = Console(highlight=False)
    if options.once or not console.is_terminal or console.is_dumb_terminal:
        if not console.is_terminal:
            console.width = max(console.width, WIDE_COLUMNS)
        console.print(_view(console.width, None))
        return 0
    with (
        contextlib.suppress(KeyboardInterrupt),
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        while True:
            view = _view(console.width, max(console.height - LINES_BESIDE_ROWS, 1))
            live.update(Group(view, Text("Ctrl-C quits.", "dim")), refresh=True)
            time.sleep(options.interval)
    return 0


def _read() -> list[tuple[tuple[int, ...], int, Snapshot]]:
    """Each worker's figures, PID and snapshot, the largest first."""
    rows = []
    for worker, snapshot in all_workers():
        with contextlib.suppress(UnreadableError):
            stats = snapshot.stats
            rss = worker.kernel_bytes() or snapshot.history[-1].kernel_bytes
            ledger = stats.live_bytes, stats.cached_bytes, stats.fragmented_bytes
            figures: tuple[int, ...] = (rss, *ledger, stats.outside_bytes)
            rows.append((figures, worker.pid, snapshot))
    return sorted(rows, key=lambda row: -row[0][0])


def _view(width: int, most_rows: int | None) -> RenderableType:
    rows = _read()
    if not rows:
        return Text("No worker is publishing. Start one with `epochalloc run -- COMMAND`.")
    wide = width >= WIDE_COLUMNS
    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="bold")
    table.add_column("PID", justify="right", no_wrap=True)
    table.add_column("Program", no_wrap=True, max_width=15 if wide else 10)
    for name in (*FIGURES, "Per min", *(["Epochs", "Seen"] if wide else [])):
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("Verdict", no_wrap=True)

    for figures, pid, snapshot in rows[:most_rows]:
        grows = snapshot.verdict in ("leak", "outside")
        age = max(time.time() - snapshot.unix_seconds, 0)
        table.add_row(
            str(pid),
            Text(printable(snapshot.program)),
            *map(_short, figures),
            f"+{_short(snapshot.growth_bytes_per_minute)}" if grows else "",
            *([f"{snapshot.stats.epochs_ended:,}", f"{age:.0f} s ago"] if wide else []),
            Text(snapshot.verdict, STYLES.get(snapshot.verdict, "yellow")),
        )
    totals = [sum(column) for column in zip(*(figures for figures, _, _ in rows), strict=True)]
    table.add_row("", "Total", *map(_short, totals), style="bold")
    hidden = len(rows) - len(rows[:most_rows])
    title = f"epochalloc: {len(rows)} worker{'s' * (len(rows) != 1)}"
    return Group(Text(title + (f", {hidden} smaller ones only in the total" * bool(hidden))), table)


def _short(amount: float) -> str:
    """As top(1) has it, to fit 80 columns."""
    return size(amount).replace(" ", "").removesuffix("iB")
