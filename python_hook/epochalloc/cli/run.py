"""epochalloc run -- COMMAND [ARGUMENT ...]"""

import argparse
import errno
import os
import signal

from epochalloc import _native
from epochalloc.cli import CommandError
from epochalloc.cli._environment import preloaded_environment

# The statuses of env(1), which a command is unlikely to use for anything else.
REFUSED = 125
CANNOT_EXECUTE = 126
NOT_FOUND = 127


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] -- COMMAND [ARGUMENT ...]"
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, help="the program that replaces this process"
    )


def execute(options: argparse.Namespace) -> int:
    command: list[str] = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise CommandError("no command to run; usage: epochalloc run -- COMMAND [ARGUMENT ...]", 2)
    # The way back must work whatever else is wrong.
    if not _native.is_told_to_disable() and (faults := _native.settings_faults().strip()):
        raise CommandError(f"{faults}\nnot starting {command[0]!r}", REFUSED)
    try:
        environment = preloaded_environment()
    except CommandError as error:
        raise CommandError(str(error), REFUSED) from error

    # Python ignores these two as it starts, and exec would pass that on.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    raise _replace_process(command, environment)


def _replace_process(command: list[str], environment: dict[str, str]) -> CommandError:
    """Searches and executes as execvp(3) does. Returns only on failure, with the cause."""
    name = command[0]
    paths = [name] if "/" in name else [os.path.join(d or ".", name) for d in os.get_exec_path()]
    failure = None
    for path in filter(os.path.exists if "/" in name else os.path.isfile, paths):
        try:
            _execute_file(path, command, environment)
        except OSError as error:
            missing = error.errno == errno.ENOENT
            cause = "its interpreter was not found" if missing else error.strerror
            failure = failure or CommandError(f"cannot run {path!r}: {cause}", CANNOT_EXECUTE)
    return failure or CommandError(f"cannot run {name!r}: command not found", NOT_FOUND)


def _execute_file(path: str, command: list[str], environment: dict[str, str]) -> None:
    try:
        os.execve(path, command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC or _is_binary(path):
            raise
    # A script with no #! line.
    os.execve("/bin/sh", ["/bin/sh", path, *command[1:]], environment)


def _is_binary(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" in file.readline(256)
