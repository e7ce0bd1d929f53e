"""The ledger over time, as SVG."""

import html
import math
from collections.abc import Sequence

from epochalloc._printable import printable, size
from epochalloc._reader.snapshot import Point, Spike

# From the bottom up. Each name is also a class in the page's style sheet.
LAYERS = ("live", "fragmented", "cached", "metadata")
HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 340, 72, 24, 12, 32
MOST_SPIKES = 200
MOST_NAMED_SPIKES = 5
MOST_POINTS = 1500


def highest_of(points: Sequence[Point]) -> int:
    return max(1 << 20, *(max(point.kernel_bytes, _resident(point)) for point in points))


def draw(points: Sequence[Point], spikes: Sequence[Spike], highest: int, width: int = 960) -> str:
    """The scale goes up to `highest` bytes, or a little more."""
    points = _thinned(sorted(points))
    start = points[0].unix_seconds
    seconds = max(points[-1].unix_seconds - start, 0.001)
    byte_unit, byte_name = (1 << 30, "GiB") if highest >= 4 << 30 else (1 << 20, "MiB")
    byte_step = _round_step(highest / byte_unit)
    rows = math.ceil(highest / byte_unit / byte_step)
    time_unit, time_name = (
        (3600, "h") if seconds > 18000 else (60, "min") if seconds > 300 else (1, "s")
    )
    time_step = _round_step(seconds / time_unit)

    def x(elapsed: float) -> float:
        return round(LEFT + elapsed / seconds * (width - LEFT - RIGHT), 1)

    def y(amount: float) -> float:
        share = amount / (rows * byte_step * byte_unit)
        return round(HEIGHT - BOTTOM - share * (HEIGHT - TOP - BOTTOM), 1)

    def trace(amounts: list[int]) -> list[str]:
        pairs = zip(points, amounts, strict=True)
        return [f"{x(point.unix_seconds - start)},{y(amount)}" for point, amount in pairs]

    parts = []
    for row in range(rows + 1):
        level = y(row * byte_step * byte_unit)
        parts.append(
            f'<line class="grid" x1="{LEFT}" x2="{width - RIGHT}" y1="{level}" y2="{level}"/>'
            f'<text x="{LEFT - 8}" y="{level + 4}" text-anchor="end">'
            f"{row * byte_step:g} {byte_name}</text>"
        )
    for column in range(int(seconds / time_unit / time_step) + 1):
        parts.append(
            f'<text x="{x(column * time_step * time_unit)}" y="{HEIGHT - 10}" text-anchor="middle">'
            f"{column * time_step:g} {time_name}</text>"
        )
    lower = [0] * len(points)
    for layer in LAYERS:
        upper = [
            below + getattr(p, f"{layer}_bytes") for below, p in zip(lower, points, strict=True)
        ]
        outline = " ".join([*trace(upper), *reversed(trace(lower))])
        parts.append(
            f'<polygon class="{layer}" points="{outline}"><title>{layer}</title></polygon>'
        )
        lower = upper
    kernel = " ".join(trace([point.kernel_bytes for point in points]))
    parts.append(f'<polyline class="rss" points="{kernel}"/>')
    shown = [spike for spike in spikes if 0 <= spike.unix_seconds - start <= seconds]
    named: set[str] = set()
    for spike in sorted(shown, key=lambda spike: -spike.peak_bytes)[:MOST_SPIKES]:
        at = x(spike.unix_seconds - start)
        text = html.escape(f"{printable(spike.label) or '(no label)'} +{size(spike.peak_bytes)}")
        parts.append(
            f'<line class="spike" x1="{at}" x2="{at}" y1="{TOP}" y2="{HEIGHT - BOTTOM}">'
            f"<title>{text}</title></line>"
        )
        if spike.label not in named and len(named) < MOST_NAMED_SPIKES:
            named.add(spike.label)
            side, gap = ("end", -4) if at > width / 2 else ("start", 4)
            parts.append(
                f'<text class="spike" x="{at + gap}" y="{TOP + 14 * len(named)}"'
                f' text-anchor="{side}">{text}</text>'
            )
    return (
        f'<svg viewBox="0 0 {width} {HEIGHT}" role="img" '
        f'aria-label="The ledger stacked over time, against RSS">{"".join(parts)}</svg>'
    )


def _resident(point: Point) -> int:
    return point.live_bytes + point.fragmented_bytes + point.cached_bytes + point.metadata_bytes


def _thinned(points: list[Point]) -> list[Point]:
    """Keeps both ends, and the highest of each run of points between, so that no peak is lost."""
    run = math.ceil(len(points) / MOST_POINTS)
    peaks = [
        max(points[first : first + run], key=lambda point: point.kernel_bytes)
        for first in range(0, len(points), run)
    ]
    return [points[0], *peaks, points[-1]]


def _round_step(extent: float) -> float:
    """1, 2 or 5 times a power of ten, giving at most six steps."""
    power = 10.0 ** math.floor(math.log10(extent / 6))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if extent <= 6 * factor * power)
