"""epochalloc top"""

import argparse
import contextlib
import time
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from epochalloc._diagnosis import Diagnosis
from epochalloc._printable import printable
from epochalloc._reader import deaths
from epochalloc._reader.family import Family, Member, families
from epochalloc.cli import _target

STYLES = {"steady": "green", "leak": "bold red", "outside": "bold red", "unknown": "dim"}
GROWING = ("leak", "filling", "outside", "copied")
MOST_NOTES = 3
RECENT_SECONDS = 24 * 3600
LINES_BESIDE_ROWS = 4 + MOST_NOTES  # the title, the headings, the total and the last line
WIDE_COLUMNS = 120


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pid", metavar="PID", type=int, nargs="?", help="show only this process's family"
    )
    parser.add_argument(
        "--interval", metavar="SECONDS", type=_target.seconds, default=1.0, help="default: 1"
    )
    parser.add_argument("--once", action="store_true", help="print once, as it does into a pipe")


def execute(options: argparse.Namespace) -> int:
    console = Console(highlight=False)
    if options.once or not console.is_terminal or console.is_dumb_terminal:
        if not console.is_terminal:
            console.width = max(console.width, WIDE_COLUMNS)
        console.print(_view(options.pid, console.width, None))
        return 0
    with (
        contextlib.suppress(KeyboardInterrupt),
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        while True:
            view = _view(options.pid, console.width, max(console.height - LINES_BESIDE_ROWS, 1))
            live.update(Group(view, Text("Ctrl-C quits.", "dim")), refresh=True)
            time.sleep(options.interval)
    return 0


def _view(pid: int | None, width: int, most_rows: int | None) -> RenderableType:
    found = families(pid)
    everyone = [member for family in found for member in family]
    died = [
        Text(line, "red", no_wrap=bool(most_rows), overflow="ellipsis")
        for line in _recent_deaths(found[0] if found and pid is not None else None)
    ]
    if not everyone:
        return Group(
            Text("No worker is publishing. Start one with `epochalloc run -- COMMAND`."), *died
        )
    most_rows = most_rows and max(most_rows - len(died), 1)
    rows: list[dict[str, Text]] = []
    notes: list[str] = []
    for family in found:
        for member in family:
            # The head's verdict is that of its whole family.
            judged = family if member is family[0] else Family([member])
            diagnosis = judged.diagnose("verdict") if judged.snapshots else None
            rows.append(_row(member, diagnosis))
            notes += [
                f"Process {member.pid}: {finding.summary}"
                for finding in (diagnosis.findings if diagnosis else ())
                if finding.code == "hook" and member.pid in finding.pids
            ]
        if len(family) > 1 and len(found) > 1:
            rows.append(_total_row("Family", family))

    wide = width >= WIDE_COLUMNS
    figures = ["PSS", "Private", *["RSS"] * wide, "Live", "Cached", "Fragm.", "Outside", "Per min"]
    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="bold")
    table.add_column("PID", justify="right", no_wrap=True)
    table.add_column("Program", no_wrap=True, max_width=19 if wide else 10)
    for name in figures + ["Epochs", "Seen"] * wide:
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("Verdict", no_wrap=True)
    for row in [*rows[:most_rows], _total_row("Total", everyone)]:
        table.add_row(*(row.get(str(column.header)) for column in table.columns))

    title = f"epochalloc: {len(everyone)} process{'es' * (len(everyone) != 1)}"
    if len(rows[:most_rows]) < len(rows):
        title += ", the smaller ones only in the total"
    notes += _target.lost_preloads(everyone)
    return Group(
        Text(title),
        table,
        *(Text(note, "yellow") for note in notes[: most_rows and MOST_NOTES]),
        *died,
    )


def _recent_deaths(family: Family | None) -> Iterator[str]:
    since = time.time() - RECENT_SECONDS
    dead = _target.dead_children(family) if family else _target.read_dead(deaths.files(since=since))
    return _target.describe_deaths(each for each in dead if each.unix_seconds > since)


def _row(member: Member, diagnosis: Diagnosis | None) -> dict[str, Text]:
    cells = {
        "PID": str(member.pid),
        "Program": "  " * member.depth + printable(member.program),
        "PSS": _short(member.proportional_bytes),
        "Private": _short(member.private_bytes),
        "RSS": _short(member.rss_bytes),
    }
    verdict = diagnosis.verdict if diagnosis else "-"
    if diagnosis and verdict in GROWING:
        cells["Per min"] = f"+{_short(max(diagnosis.growth_bytes_per_minute, 0))}"
    if snapshot := member.snapshot:
        stats = snapshot.stats
        cells |= {
            "Live": _short(stats.live_bytes),
            "Cached": _short(stats.cached_bytes),
            "Fragm.": _short(stats.fragmented_bytes),
            "Outside": _short(stats.outside_bytes),
            "Epochs": f"{stats.epochs_ended:,}",
            "Seen": f"{max(time.time() - snapshot.unix_seconds, 0):.0f} s ago",
        }
    style = STYLES.get(verdict, "yellow" if diagnosis else "dim")
    return {name: Text(cell) for name, cell in cells.items()} | {"Verdict": Text(verdict, style)}


def _total_row(name: str, members: list[Member]) -> dict[str, Text]:
    """The other figures count what is inherited once in each child, so their sums mislead."""
    cells = {
        "Program": name,
        "PSS": _short(sum(member.proportional_bytes for member in members)),
        "Private": _short(sum(member.private_bytes for member in members)),
    }
    return {name: Text(cell, "bold") for name, cell in cells.items()}


def _short(amount: float) -> str:
    """Four digits and a letter, so that a GiB still shows the growth of a MiB."""
    for unit in "BKMGT":
        if amount < 1024 or unit == "T":
            break
        amount /= 1024
    return f"{amount:.4g}{unit}" if unit == "B" else f"{amount:#.4g}".removesuffix(".") + unit
