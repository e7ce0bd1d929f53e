"""epochalloc metrics"""

import argparse
import contextlib
import importlib.util
import signal
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from epochalloc._diagnosis import Diagnosis
from epochalloc._printable import printable
from epochalloc._reader.family import Member, families
from epochalloc.cli import CommandError

if TYPE_CHECKING:
    from prometheus_client import Metric

MOST_PROGRAMS = 32


def configure(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "-o", "--output", metavar="FILE", help="replace FILE at one stroke, for node_exporter"
    )
    where.add_argument(
        "--listen",
        metavar="[HOST:]PORT",
        type=_address,
        help="serve them over HTTP until stopped; the host is 127.0.0.1 unless given",
    )
    parser.add_argument(
        "--per-process",
        action="store_true",
        help="a series for each PID, with counters, and not a sum for each program",
    )


def execute(options: argparse.Namespace) -> int:
    if importlib.util.find_spec("prometheus_client") is None:
        raise CommandError('metrics needs prometheus_client: pip install "epochalloc[prometheus]"')
    import prometheus_client

    registry = prometheus_client.CollectorRegistry()
    registry.register(_AllWorkers(options.per_process))
    try:
        if options.listen:
            host, port = options.listen
            server, _ = prometheus_client.start_http_server(port, host, registry)
            print(f"Serving /metrics on {host}, port {server.server_port}", flush=True)
            with contextlib.suppress(KeyboardInterrupt):
                while True:
                    signal.pause()
        elif options.output:
            prometheus_client.write_to_textfile(options.output, registry)
        else:
            sys.stdout.buffer.write(prometheus_client.generate_latest(registry))
    except OSError as error:
        what = "listen on {}:{}".format(*options.listen) if options.listen else "write the metrics"
        where = f" to {options.output}" if options.output else ""
        raise CommandError(f"cannot {what}{where}: {error.strerror}") from None
    return 0


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port, or a host and a port")
    return host.strip("[]") or "127.0.0.1", int(port)


class _AllWorkers:
    def __init__(self, per_process: bool) -> None:
        self._per_process = per_process

    def collect(self) -> Iterator["Metric"]:
        from epochalloc._reader import metrics

        everyone: dict[tuple[str, ...], list[Member]] = {}
        found = families()
        # By PID, so that the same programs keep their series from one scrape to the next.
        for member in sorted(member for family in found for member in family):
            key: tuple[str, ...] = (_program_of(member),)
            if self._per_process:
                key = (*key, str(member.pid))
            elif key not in everyone and len(everyone) >= MOST_PROGRAMS:
                key = (metrics.OTHER,)
            everyone.setdefault(key, []).append(member)
        groups = {
            key: snapshots
            for key, members in everyone.items()
            if (snapshots := [member.snapshot for member in members if member.snapshot])
        }
        names = ["program", "pid"] if self._per_process else ["program"]
        ledgers = {key: [member.stats for member in members] for key, members in groups.items()}
        yield from metrics.ledger_families(names, ledgers, counters=self._per_process)
        yield from metrics.footprint_families(names, everyone)
        yield from metrics.cost_families(names, groups, counters=self._per_process)
        # A parent that handles no messages has no verdict of its own, but its service has one.
        parents = {f[0].pid for f in found if any(member.snapshot for member in f[1:])}
        workers = {
            key: [
                each for each in group if each.stats.epochs_ended or each.running_pid not in parents
            ]
            for key, group in groups.items()
        }
        yield from metrics.diagnosis_families(names, workers)
        keys = {member.pid: key for key, members in everyone.items() for member in members}
        services: dict[tuple[str, ...], list[Diagnosis]] = {}
        for family in (family for family in found if family.snapshots):
            services.setdefault(keys[family[0].pid], []).append(family.diagnose("verdict"))
        yield metrics.verdict_family("services", names, services)


def _program_of(member: Member) -> str:
    """A name that lasts, as a series must. Ray names a worker after each task, even its first."""
    name = member.snapshot.settled_program if member.snapshot else member.program
    name = member.program if name.startswith("python") else name
    return "ray::worker" if name.startswith("ray::") else printable(name)
