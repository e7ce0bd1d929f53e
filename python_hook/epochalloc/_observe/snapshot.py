"""One process at one moment. The library parses and judges it; this gives the result names."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from epochalloc._diagnosis import Diagnosis, Frame, Holder, MappedRange, Site, Survivors
from epochalloc._observe import symbols
from epochalloc._observe.walk import Walk
from epochalloc._stats import stats_from

DOMAINS = ("malloc", "python", "torch")
VERDICTS = (
    "steady",
    "leak",
    "fragmentation",
    "cache",
    "outside",
    "unknown",
    "filling",
    "sawtooth",
    "copied",
)
HOOKS = ("malloc", "python")
SLIGHT_BYTES = 4 << 20


class Point(NamedTuple):
    """One reading of the ledger, beside the kernel's figure for anonymous and shared memory."""

    unix_seconds: float
    epochs: int
    live_bytes: int
    cached_bytes: int
    fragmented_bytes: int
    metadata_bytes: int
    kernel_bytes: int


class Sample(NamedTuple):
    weight_bytes: int
    size: int
    age_ns: int
    age_epochs: int
    stack: int
    label: str | None
    domain: str


class _Stack(NamedTuple):
    native: bool
    site: int
    placeholder: str
    frames: list[tuple[int, int, int]]  # the file's text, the function's, and a line or an offset


class Snapshot:
    def __init__(
        self, text: bytes, stats: tuple[dict[str, int], dict[str, int]], root: str = ""
    ) -> None:
        """The arguments are `_native.explain`'s result, and a prefix for the process's paths."""
        self._fields = fields = json.loads(text.decode(errors="replace"))
        self._root = root
        self._texts: dict[int, str] = dict(fields["texts"])
        self._stacks = {number: _Stack(*rest) for number, *rest in fields["stacks"]}
        self.pid: int = fields["pid"]
        self.program: str = fields["program"]
        self.settled_program: str = fields["settled_program"] or self.program
        """Its name when it began to work."""
        self.lost_hooks = tuple(
            hook for bit, hook in enumerate(HOOKS) if fields["lost_hooks"] >> bit & 1
        )
        self.unix_seconds: float = fields["unix_ns"] / 1e9
        self.stats = stats_from(*stats)
        self.verdict: str = fields["verdict"]
        self.walk = Walk(*fields["walk"])
        self.history = [
            Point(round(self.unix_seconds - age_ns / 1e9, 3), *figures)
            for age_ns, *figures in fields["history"]
        ]
        self.samples = [
            Sample(weight, size, age_ns, epochs, stack, self._texts[label] or None, DOMAINS[domain])
            for weight, size, age_ns, epochs, stack, label, domain in fields["samples"]
        ]
        growth_bytes, epochs, duration_ns = fields["trend"]
        self.growth_bytes_per_message: float | None = growth_bytes / epochs if epochs else None
        self.growth_bytes_per_minute: float = (
            growth_bytes * 60e9 / duration_ns if duration_ns else 0.0
        )

    def diagnosis(self, holders: bool | None = None) -> Diagnosis:
        """It may run a symboliser, which `verdict` and the rates do not need.

        By default it has the holders of the latest walk, if there has been one.
        """
        holders = self.walk.walks != 0 if holders is None else holders
        advice = self._fields["advice"]
        if holders and self._fields["holders"]:
            pointer = f"`epochalloc diagnose {self.pid} --holders` names"
            advice = advice.replace(pointer, "The first holder is most likely")
        sites = self._fields["sites"]
        # A symboliser can take seconds, which the interpreter's own start-up is not worth.
        slight = {
            stack
            for stack, _, live_bytes, *_ in sites
            if live_bytes < SLIGHT_BYTES and self.verdict in ("steady", "unknown")
        }
        stacks = self.stacks({stack for stack, *_ in sites} - slight)
        stacks |= self.stacks(slight, symbolise=False)
        return Diagnosis(
            verdict=self._fields["verdict"],
            overview=self._fields["overview"],
            summary=self._fields["summary"],
            advice=advice,
            growth_bytes_per_message=self.growth_bytes_per_message,
            growth_bytes_per_minute=self.growth_bytes_per_minute,
            sites=tuple(self._site(stacks[row[0]], *row) for row in sites),
            survivors=self._survivors(),
            mappings=self._grown_mappings() if self.verdict == "outside" else (),
            cycle_site=self._cycle_site(),
            holders=self._holders() if holders else (),
            holders_note=self.walk.note() if holders else None,
        )

    def stacks(
        self, numbers: Iterable[int], symbolise: bool = True
    ) -> dict[int, tuple[Frame, ...]]:
        """The frames of each of these stacks."""
        wanted = {number: self._stacks[number] for number in numbers}
        native = symbols.symbolise(
            {
                (self._texts[module], offset)
                for stack in wanted.values()
                if stack.native
                for module, _, offset in stack.frames
            },
            self._root if symbolise else None,
        )
        return {
            number: tuple(
                native[self._texts[file], position]
                if stack.native
                else Frame(file=self._texts[file], line=position, function=self._texts[function])
                for file, function, position in stack.frames
            )
            or (Frame(file=stack.placeholder, line=None, function=""),)
            for number, stack in wanted.items()
        }

    def _site(
        self,
        frames: tuple[Frame, ...],
        stack: int,
        label: int,
        live_bytes: int,
        growth_bytes: int,
        domain_bytes: list[int],
    ) -> Site:
        frame = frames[self._stacks[stack].site]
        return Site(
            file=frame.file,
            line=frame.line,
            function=frame.function,
            source=symbols.source_of(frame, self._root),
            label=self._texts[label] or None,
            live_bytes=live_bytes,
            growth_bytes=growth_bytes,
            domains=dict(zip(DOMAINS, domain_bytes, strict=True)),
            stack=frames,
        )

    def _holders(self) -> tuple[Holder, ...]:
        rows = self._fields["holders"]
        slight = {stack for _, live_bytes, _, stack in rows if live_bytes < SLIGHT_BYTES}
        stacks = self.stacks(slight, symbolise=False)
        stacks |= self.stacks(stack for _, live, _, stack in rows if live >= SLIGHT_BYTES)
        return tuple(
            Holder(
                path=path,
                live_bytes=live_bytes,
                growth_bytes=growth_bytes,
                site=stacks[stack][self._stacks[stack].site],
                stack=stacks[stack],
            )
            for path, live_bytes, growth_bytes, stack in rows
        )

    def _cycle_site(self) -> Site | None:
        if (stack := self._fields.get("cycle_stack")) is None:
            return None
        return self._site(self.stacks([stack])[stack], stack, 0, 0, 0, [0] * len(DOMAINS))

    def _survivors(self) -> tuple[Survivors, ...]:
        groups: Counter[tuple[int, int, str | None, str]] = Counter()
        for sample in self.samples:
            ages = _power_of_ten(sample.age_epochs), _power_of_ten(sample.age_ns // 10**9)
            groups[(*ages, sample.label, sample.domain)] += sample.weight_bytes
        return tuple(
            Survivors(
                min_age_epochs=epochs,
                min_age_seconds=seconds,
                label=label,
                domain=domain,
                live_bytes=live_bytes,
            )
            for (epochs, seconds, label, domain), live_bytes in groups.most_common()
        )

    def _grown_mappings(self) -> tuple[MappedRange, ...]:
        ranges = [
            MappedRange(kind=kind, start=start, end=end, resident_bytes=held, growth_bytes=growth)
            for kind, start, end, held, growth in self._fields["mappings"]
            if growth > 0
        ]
        return tuple(sorted(ranges, key=lambda found: -found.growth_bytes))


def _power_of_ten(number: int) -> int:
    """The greatest that is no more than `number`, or 0."""
    return int(10 ** (len(str(number)) - 1)) if number else 0
