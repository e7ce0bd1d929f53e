"""epochalloc diagnose"""

import argparse
import json

from epochalloc._reader import pprof
from epochalloc.cli import CommandError, _output, _target


def configure(parser: argparse.ArgumentParser) -> None:
    _target.add_target(parser)
    parser.add_argument("--pprof", metavar="FILE", help="also write all live samples, for pprof")
    parser.add_argument(
        "--holders",
        action="store_true",
        help="also find what keeps the memory alive; each worker pauses as for a full collection",
    )
    parser.add_argument(
        "--wait",
        metavar="SECONDS",
        type=_target.seconds,
        default=15.0,
        help="how long a worker has to answer --holders; default: 15",
    )


def execute(options: argparse.Namespace) -> int:
    family = _target.read_family(options.target)
    if family.snapshots[0].running_pid:
        walked = family.find_holders(options.wait) if options.holders else []
    elif not (walked := [each for each in family.snapshots if each.walks]) and options.holders:
        raise CommandError(
            f"{options.target} has no holders, as its process never looked for them.\n"
            "With EPOCHALLOC_HOLDERS=auto, a worker looks once it leaks or nears its limit."
        )
    if options.pprof is not None:
        _output.refuse_to_overwrite(options.target, options.pprof)
        with _output.writing(options.pprof) as file:
            file.write(pprof.encode(family.snapshots))
    diagnosis = family.diagnose(walked=walked)
    dead = _target.dead_children(family)
    if options.json:
        killed = {"killed_pids": [each.pid for each in dead]}
        print(json.dumps(_target.json_heading(family) | diagnosis.as_dict() | killed))
        return 0
    print(diagnosis, "", _target.heading(family), *_target.lost_preloads(family), sep="\n")
    if dead:
        print("", *_target.describe_deaths(dead), sep="\n")
        print(f"For the line and the advice, run `epochalloc diagnose {dead[0].pid}`.")
    return 0
