"""A recording as one HTML page, with no script and nothing to fetch."""

import html
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib import resources

from epochalloc._diagnosis import Diagnosis, Frame, Site
from epochalloc._printable import printable, size
from epochalloc._reader import chart
from epochalloc._reader.recording import Recording

MOST_LABEL_COLUMNS = 6
QUIET = ("steady", "unknown")
MOST_PERIODS = 40
POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render(recording: Recording) -> str:
    title, diagnosis = _title(recording), recording.diagnosis
    details = _holders, _mappings, _cycles, _sites, _survivors
    sections = [
        f"<h1>{title}</h1>",
        _period(recording),
        _verdict(recording),
        _ledger(recording, [recording]),
        _costs(recording),
        _changes(recording),
        *(part(diagnosis) for part in details if diagnosis),
    ]
    return _document(title, sections)


def render_pair(names: Sequence[str], pair: Sequence[Recording]) -> str:
    """Two recordings side by side, on one scale."""
    title = " and ".join(map(_escape, names))
    first, second = map(_key_figures, pair)
    rows = [
        [
            f"<td>{name}</td>",
            _figure(before),
            _figure(second[name]),
            f'<td class="figure">{f"{second[name] / before - 1:+.0%}" if before else ""}</td>',
        ]
        for name, before in first.items()
        if name in second
    ]
    columns = "".join(
        f'<div><h1>{_escape(name)}</h1><p class="note">{_title(each)}</p>{_period(each)}'
        f"{_ledger(each, pair)}{_verdict(each)}{_costs(each)}</div>"
        for name, each in zip(names, pair, strict=True)
    )
    heading = "The whole service's memory, as the kernel counts it"
    table = _table(heading, ["<th></th>", *_headings(*names, "Change")], rows)
    return _document(title, [table, f'<div class="pair">{columns}</div>'])


def _key_figures(recording: Recording) -> dict[str, int]:
    # Points from before the recording began have no proportional figure, and are spaced unevenly.
    points = [each for each in recording.points if each.proportional_bytes] or recording.points
    amounts = [point.kernel_bytes for point in sorted(points)]
    if not amounts:
        return {}
    return {"Mean": sum(amounts) // len(amounts), "Peak": max(amounts), "At the end": amounts[-1]}


def _title(recording: Recording) -> str:
    return _escape(f"{recording.program}, process {recording.pid}")


def _document(title: str, sections: list[str]) -> str:
    style = resources.files("epochalloc._reader").joinpath("page.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>epochalloc: {title}</title><style>\n{style}</style></head>\n<body>\n"
        + "\n".join(sections)
        + "\n</body></html>\n"
    )


def _escape(foreign: str) -> str:
    return html.escape(printable(foreign))


def _period(recording: Recording) -> str:
    ending = recording.ending or "the recording was cut off, and is shown as far as it goes"
    moments = [point.unix_seconds for point in recording.points]
    try:
        first, last = (time.gmtime(pick(moments)) for pick in (min, max))
        period = time.strftime("%F %T to ", first) + time.strftime("%F %T UTC; ", last)
    except (ValueError, OverflowError, OSError):
        period = ""
    damage = f" {damage_of(recording)}".rstrip()
    return f'<p class="note">{period}{_escape(ending)}.{damage}</p>'


def damage_of(recording: Recording) -> str:
    count = recording.damaged_lines
    return f"{count} damaged line{'s were' if count > 1 else ' was'} passed over." if count else ""


def _verdict(recording: Recording) -> str:
    diagnosis = recording.diagnosis
    if diagnosis is None:
        reason = "the service did not run under epochalloc, or the recording ended too soon"
        return f'<section class="verdict"><p>There is no verdict: {reason}.</p></section>'
    verdict = _escape(diagnosis.verdict)
    earlier = {period.diagnosis.verdict for period in recording.periods} - {verdict, *QUIET}
    heading = verdict + (f", and earlier {' and '.join(sorted(earlier))}" if earlier else "")
    style = verdict if verdict != "steady" else "troubled" if earlier else "calm"
    others = "".join(
        f"<p><b>Also {_escape(each.code)}:</b> {_escape(each.summary)} {_escape(each.advice)}</p>"
        for each in diagnosis.findings[1:]
    )
    return (
        f'<section class="verdict {style}"><h2>Verdict: {heading}</h2>'
        f"<p>{_escape(diagnosis.overview)}</p>"
        f"<div>{_escape(diagnosis.summary)}{_evidence(diagnosis)}</div>"
        f"<p><b>What to do:</b> {_escape(diagnosis.advice)}</p>{others}</section>"
    )


def _ledger(recording: Recording, on_one_scale: Sequence[Recording]) -> str:
    if not recording.points:
        return ""
    last = max(recording.points)
    keys = [(name, name, getattr(last, f"{name}_bytes")) for name in chart.LAYERS]
    highest = chart.highest_of([point for each in on_one_scale for point in each.points])
    drawing = chart.draw(
        recording.points, recording.spikes, highest, 960 if len(on_one_scale) == 1 else 640
    )
    kernel = "RSS" if last.processes == 1 else f"PSS of {last.processes} processes"
    legend = "".join(
        f'<li><i class="{style}"></i>{name} <b>{size(amount)}</b></li>'
        for style, name, amount in [*keys, ("rss", kernel, last.kernel_bytes)]
        if last.live_bytes or style == "rss"
    )
    figures = {
        f"Peak {kernel[:3]}": max(point.kernel_bytes for point in recording.points),
        "Peak live": max(point.live_bytes for point in recording.points),
    }
    if footprint := recording.footprint:
        figures |= {
            "Private": footprint.private_bytes,
            "Proportional": footprint.proportional_bytes,
        }
    others = "".join(
        f"<li>{name} <b>{size(amount)}</b></li>" for name, amount in figures.items() if amount
    )
    return (
        f'<h2>Memory over time</h2><ul class="legend">{legend}</ul>{drawing}'
        f'<ul class="legend">{others}</ul>'
        '<p class="note">The line is the memory as the kernel counts it. The gap'
        " between it and the stack is outside epochalloc's heap.</p>"
    )


def _costs(recording: Recording) -> str:
    rows = [
        [
            f"<td><b>{_escape(cost.label) or '(no label)'}</b>"
            f"{' <small>approximate</small>' * cost.approximate}"
            f"{''.join(f'<br>{_site(site)}' for site in cost.sites[:1])}</td>",
            f'<td class="figure">{cost.count:,}</td>',
            *map(_figure, (cost.median_peak_bytes, cost.p99_peak_bytes, cost.max_peak_bytes)),
        ]
        for cost in recording.costs
    ]
    figures = _headings("Messages", "Median", "99th percentile", "Maximum")
    title = "The cost of a message <small>how far it raised live memory</small>"
    return _table(title, ["<th>Label, and the line of the worst</th>", *figures], rows)


def _changes(recording: Recording) -> str:
    if len(recording.periods) < 2:
        return ""
    start = min((point.unix_seconds for point in recording.points), default=0)
    rows = [
        [
            f'<td class="figure">{(start if since is None else since) - start:,.0f} s</td>',
            f"<td><b>{_escape(diagnosis.verdict)}</b></td>",
            f"<td>{_escape(diagnosis.summary)}{_evidence(diagnosis)}</td>",
        ]
        for since, diagnosis in recording.periods[-MOST_PERIODS:]
    ]
    title = (
        f"How the verdict changed <small>the last {len(rows)} of {len(recording.periods)}</small>"
    )
    return _table(title, [*_headings("From"), "<th>Verdict</th><th>At its end</th>"], rows)


def _evidence(diagnosis: Diagnosis) -> str:
    if diagnosis.verdict in QUIET or not diagnosis.sites:
        return ""
    return f"<br>{_site(diagnosis.sites[0])}"


def _holders(diagnosis: Diagnosis) -> str:
    rows = [
        [
            _figure(holder.growth_bytes),
            _figure(holder.live_bytes),
            f'<td><code>{_escape(holder.path)}</code><div class="note">allocated at'
            f" {_place(holder.site)}</div>{_stack(holder.stack)}</td>",
        ]
        for holder in diagnosis.holders
    ]
    title = "Holders <small>estimated from samples</small>"
    note = (
        f'<p class="note">{_escape(diagnosis.holders_note)}</p>' if diagnosis.holders_note else ""
    )
    return _table(title, [*_headings("Growth", "Live"), "<th>Path</th>"], rows) + note


def _mappings(diagnosis: Diagnosis) -> str:
    rows = [
        [
            _figure(mapping.growth_bytes),
            _figure(mapping.resident_bytes),
            f"<td>{_escape(mapping.kind)} <code>{mapping.start:x}-{mapping.end:x}</code></td>",
        ]
        for mapping in diagnosis.mappings
    ]
    return _table(
        "Mappings that grew", [*_headings("Growth", "Resident"), "<th>Mapping</th>"], rows
    )


def _cycles(diagnosis: Diagnosis) -> str:
    rows = [[f"<td>{_site(diagnosis.cycle_site)}</td>"]] if diagnosis.cycle_site else []
    return _table("Objects that wait for the cycle collector", ["<th>Site</th>"], rows)


def _sites(diagnosis: Diagnosis) -> str:
    grows = any(site.growth_bytes for site in diagnosis.sites)
    rows = [
        [
            *([_figure(site.growth_bytes)] if grows else []),
            _figure(site.live_bytes),
            f"<td>{_site(site)}</td>",
            f"<td>{_escape(site.label or '')}</td>",
        ]
        for site in diagnosis.sites
    ]
    figures = _headings("Growth", "Live") if grows else _headings("Live")
    title = "Sites <small>estimated from samples</small>"
    return _table(title, [*figures, "<th>Site</th><th>Label</th>"], rows)


def _site(site: Site) -> str:
    source = f"<pre>{_escape(site.source)}</pre>" if site.source else ""
    return f"{_place(site)}{source}{_stack(site.stack)}"


def _place(where: Frame | Site) -> str:
    line, function = where.line and f":{where.line}", where.function and f" in {where.function}"
    return f"<code>{_escape(where.file + (line or '') + function)}</code>"


def _stack(stack: Iterable[Frame]) -> str:
    frames = "".join(f"<li>{_place(frame)}</li>" for frame in stack)
    return f"<details><summary>Stack</summary><ol>{frames}</ol></details>"


def _survivors(diagnosis: Diagnosis) -> str:
    marked = any(group.min_age_epochs for group in diagnosis.survivors)
    ages: dict[int, Counter[str]] = {}
    for group in diagnosis.survivors:
        age = group.min_age_epochs if marked else group.min_age_seconds
        ages.setdefault(age, Counter())[group.label or "(no label)"] += group.live_bytes
    totals = sum(ages.values(), Counter[str]())
    labels = [label for label, _ in totals.most_common(MOST_LABEL_COLUMNS)]
    has_others = len(totals) > len(labels)
    rows = []
    for age, held in sorted(ages.items()):
        shown = [held[label] for label in labels]
        others = [held.total() - sum(shown)] if has_others else []
        share = 100 * held.total() / max(totals.total(), 1)
        unit = "epochs" if marked else "s"
        rows.append(
            [
                f'<td class="age">{age:,} to {max(10 * age - 1, 1):,} {unit}</td>',
                *map(_figure, [*shown, *others, held.total()]),
                f'<td class="bar"><i class="live" style="width:{share:.1f}%"></i></td>',
            ]
        )
    names = [*labels, *(["Other labels"] if has_others else []), "All"]
    title = "Survivors by age and label <small>estimated from samples</small>"
    return _table(title, ["<th>Age</th>", *_headings(*names), "<th></th>"], rows)


def _figure(amount: int) -> str:
    return f'<td class="figure">{size(amount) if amount else ""}</td>'


def _headings(*names: str) -> list[str]:
    return [f'<th class="figure">{_escape(name)}</th>' for name in names]


def _table(title: str, headings: Iterable[str], rows: list[list[str]]) -> str:
    body = "\n".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    table = f'<div class="table"><table><tr>{"".join(headings)}</tr>\n{body}</table></div>'
    return f"<h2>{title}</h2>{table}" if rows else ""
