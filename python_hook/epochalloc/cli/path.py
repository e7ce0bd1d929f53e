"""epochalloc path"""

import argparse
import os
import sys

from epochalloc.cli._library import preload_path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: LD_PRELOAD=$(epochalloc path) python worker.py"


def execute(options: argparse.Namespace) -> int:
    sys.stdout.buffer.write(os.fsencode(preload_path()) + b"\n")
    return 0
