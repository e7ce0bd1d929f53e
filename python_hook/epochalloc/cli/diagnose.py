"""epochalloc diagnose"""

import argparse
import json

from epochalloc._observe import pprof
from epochalloc.cli import _output, _target


def configure(parser: argparse.ArgumentParser) -> None:
    _target.add_target(parser)
    parser.add_argument("--pprof", metavar="FILE", help="also write all live samples, for pprof")


def execute(options: argparse.Namespace) -> int:
    snapshot, worker = _target.read_target(options.target)
    if options.pprof is not None:
        _output.refuse_to_overwrite(options.target, options.pprof)
        with _output.writing(options.pprof) as file:
            file.write(pprof.encode(snapshot))
    diagnosis = snapshot.diagnosis()
    if options.json:
        print(json.dumps(_target.json_heading(snapshot, worker) | diagnosis.as_dict()))
    else:
        print(f"{_target.heading(snapshot, worker)}\n\n{diagnosis}")
        with _target.reading():
            if worker and worker.has_lost_preload():
                print("\nIt has lost the malloc hook: its parent did not pass on LD_PRELOAD.")
    return 0
