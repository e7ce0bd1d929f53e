"""epochalloc diagnose"""

import argparse
import json

from epochalloc._observe import pprof
from epochalloc.cli import CommandError, _output, _target


def configure(parser: argparse.ArgumentParser) -> None:
    _target.add_target(parser)
    parser.add_argument("--pprof", metavar="FILE", help="also write all live samples, for pprof")
    parser.add_argument(
        "--holders",
        action="store_true",
        help="also find what keeps the memory alive; the worker pauses as for a full collection",
    )
    parser.add_argument(
        "--wait",
        metavar="SECONDS",
        type=_target.seconds,
        default=15.0,
        help="how long the worker has to answer --holders; default: 15",
    )


def execute(options: argparse.Namespace) -> int:
    snapshot, worker = _target.read_target(options.target)
    if options.holders and worker is not None:
        with _target.reading():
            snapshot = worker.ask_for_holders(options.wait)
    elif options.holders and not snapshot.walk.walks:
        raise CommandError(
            f"{options.target} has no holders, as its process never looked for them.\n"
            "With EPOCHALLOC_HOLDERS=auto, a worker looks once it leaks or nears its limit."
        )
    if options.pprof is not None:
        _output.refuse_to_overwrite(options.target, options.pprof)
        with _output.writing(options.pprof) as file:
            file.write(pprof.encode(snapshot))
    diagnosis = snapshot.diagnosis(options.holders if worker else None)
    if options.json:
        print(json.dumps(_target.json_heading(snapshot, worker) | diagnosis.as_dict()))
    else:
        print(f"{_target.heading(snapshot, worker)}\n\n{diagnosis}")
        with _target.reading():
            if worker and worker.has_lost_preload():
                print("\nIt has lost the malloc hook: its parent did not pass on LD_PRELOAD.")
    return 0
