"""The `epochalloc` command.

A subcommand is a module of this package with `configure(parser)` and `execute(options) -> int`.
Only the one in use is imported, so that none slows down `run`.
"""

import argparse
import importlib
import os
import signal
import sys

from epochalloc import __version__
from epochalloc._printable import printable
from epochalloc._reader import UnreadableError

SUBCOMMANDS = {
    "run": "run a command with epochalloc preloaded",
    "path": "print the library's path, for LD_PRELOAD",
    "doctor": "allocate through each hook, and say why any is off",
    "stats": "show a worker's ledger",
    "diagnose": "say whether a service's memory is growing, and where",
    "costs": "show the memory that each route or task needs, and how many workers fit",
    "top": "watch all of your workers",
    "record": "write a service's memory and diagnosis to a file as it runs",
    "report": "turn a recording or a snapshot into an HTML page, or compare two",
    "metrics": "give Prometheus the figures of all of your workers",
}


class CommandError(Exception):
    """Ends the command with a message and no traceback."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def main(arguments: list[str] | None = None) -> int:
    if sys.stdout is None:
        # It is closed. A command that prints then fails, as it would in C.
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    try:
        try:
            return _execute(sys.argv[1:] if arguments is None else arguments)
        finally:
            sys.stdout.flush()
    except CommandError as error:
        return _fail(error)
    except UnreadableError as error:
        return _fail(CommandError(str(error)))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        # Commands explain their own files' errors, so one with no name is standard output's.
        if error.filename is not None:
            return _fail(CommandError(f"{error.filename}: {error.strerror}"))
        # Python would complain of what is still buffered.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE  # the reader has left, as `head` does
        return _fail(CommandError(f"cannot write to standard output: {error.strerror}"))


def _fail(error: CommandError) -> int:
    for line in str(error).split("\n"):
        print(f"epochalloc: {printable(line)}", file=sys.stderr)
    return error.status


def _execute(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="epochalloc", description="A low-fragmentation allocator for worker processes."
    )
    parser.add_argument("--version", action="version", version=f"epochalloc {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.configure(subparser)
            subparser.set_defaults(execute=module.execute)
    options = parser.parse_args(arguments)
    if "execute" not in options:
        parser.error("the command must come first")
    status: int = options.execute(options)
    return status
