"""A diagnosis for a terminal or a log."""

from __future__ import annotations

from collections import Counter

from epochalloc._printable import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from epochalloc._diagnosis import Diagnosis, Frame, Holder, MappedRange, Site

DOMAIN_NAMES = {"python": "Python objects", "torch": "tensor storage", "malloc": "malloc blocks"}
SITE_HEADINGS = {
    "leak": "Sites that hold the growth",
    "filling": "Sites that hold the growth",
    "sawtooth": "Sites that hold what has come since the last fall, or else the most",
    "copied": "Sites where the parent allocated what has been copied",
    "fragmentation": "Sites whose small blocks survive",
}
MOST_ROWS = 5
HELD_BY_NATIVE_CODE = "held by native code"


def size(amount: float) -> str:
    unit = "B"
    for larger in ("KiB", "MiB", "GiB", "TiB"):
        if abs(amount) < 1024:
            break
        amount, unit = amount / 1024, larger
    # In GiB, one decimal would hide the growth of 100 MiB.
    decimals = {"B": 0, "KiB": 1, "MiB": 1}.get(unit, 3)
    return f"{amount:.{decimals}f} {unit}"


def place(where: Frame | Site) -> str:
    line = f":{where.line}" if where.line else ""
    return f"{where.file}{line}" + (f" in {where.function}" if where.function else "")


def split(site: Site) -> str:
    parts = sorted(site.domains.items(), key=lambda part: -part[1])
    return ", ".join(f"{size(held)} {DOMAIN_NAMES.get(name, name)}" for name, held in parts if held)


def addresses(mapping: MappedRange) -> str:
    return f"{mapping.start:x}-{mapping.end:x}" if mapping.end else ""


def sites_heading(diagnosis: Diagnosis) -> str:
    return SITE_HEADINGS.get(diagnosis.verdict, "Sites that hold the most")


def survivors_by_age(diagnosis: Diagnosis) -> dict[str, Counter[str]]:
    """Bytes by age, youngest first, and then by label. Age is in epochs if any are marked."""
    marked = any(group.min_age_epochs for group in diagnosis.survivors)
    ages: dict[int, Counter[str]] = {}
    for group in diagnosis.survivors:
        age = group.min_age_epochs if marked else group.min_age_seconds
        ages.setdefault(age, Counter())[group.label or "(no label)"] += group.live_bytes
    unit = "epochs" if marked else "s"
    youngest = "this epoch" if marked else "under 1 s"
    return {
        f"{age:,} to {10 * age - 1:,} {unit}" if age else youngest: ages[age]
        for age in sorted(ages)
    }


def describe(diagnosis: Diagnosis) -> str:
    lines = [diagnosis.overview, ""] if diagnosis.overview else []
    lines.append(f"{diagnosis.verdict}: {diagnosis.summary}")
    if diagnosis.holders_note:
        lines += ["", "Holders (estimated from samples):"]
        for holder in diagnosis.holders[:MOST_ROWS]:
            lines += _holder_lines(holder)
        lines.append(f"  {diagnosis.holders_note}")
    if cycle := diagnosis.cycle_site:
        lines += ["", "Site whose objects wait for the cycle collector:", f"  {place(cycle)}"]
        lines += [f"    {cycle.source}"] if cycle.source else []
    if diagnosis.sites:
        lines += ["", f"{sites_heading(diagnosis)} (estimated from samples):"]
        for rank, site in enumerate(diagnosis.sites[:MOST_ROWS]):
            lines += _site_lines(
                site, with_callers=rank == 0 and diagnosis.verdict in SITE_HEADINGS
            )
    if diagnosis.mappings:
        lines += ["", "Mappings that grew:"]
        lines += [
            f"  {'+' + size(grown.growth_bytes):>11}  {grown.kind} {addresses(grown)}".rstrip()
            for grown in diagnosis.mappings[:MOST_ROWS]
        ]
    elif diagnosis.survivors:
        lines += ["", "Live memory by age (estimated from samples):"]
        for age, labels in survivors_by_age(diagnosis).items():
            largest = ", ".join(f"{label} {size(held)}" for label, held in labels.most_common(3))
            lines.append(f"  {size(labels.total()):>11}  {age}: {largest}")
    lines += ["", f"What to do: {diagnosis.advice}"]
    return "\n".join(map(printable, lines))


def _holder_lines(holder: Holder) -> list[str]:
    amount = f"+{size(holder.growth_bytes)}" if holder.growth_bytes else size(holder.live_bytes)
    in_all = f"{size(holder.live_bytes)} in all; " if holder.growth_bytes else ""
    details = [f"{in_all}allocated at {place(holder.site)}"]
    if holder.path == HELD_BY_NATIVE_CODE and holder.site in holder.stack:
        callers = holder.stack[holder.stack.index(holder.site) + 1 :]
        details += [f"called from {place(caller)}" for caller in callers[:3]]
    return [f"  {amount:>11}  {holder.path}", *(f"{'':15}{detail}" for detail in details)]


def _site_lines(site: Site, with_callers: bool) -> list[str]:
    amount = f"+{size(site.growth_bytes)}" if site.growth_bytes else size(site.live_bytes)
    details = [site.source] if site.source else []
    details.append(split(site) + (f'; label "{site.label}"' if site.label else ""))
    if with_callers:
        places = [place(frame) for frame in site.stack]
        details += [f"inside {places[0]}"] if places[0] != place(site) else []
        details += [
            f"called from {caller}" for caller in places[places.index(place(site)) + 1 :][:3]
        ]
    return [f"  {amount:>11}  {place(site)}", *(f"{'':15}{detail}" for detail in details)]
