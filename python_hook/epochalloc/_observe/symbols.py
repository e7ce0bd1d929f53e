"""From a native frame to its function and line, with binutils' addr2line or LLVM's."""

import itertools
import os
from collections.abc import Collection

from epochalloc._diagnosis import Frame

TIMEOUT_SECONDS = 30
SOURCE_SUFFIXES = (".py", ".pyx", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".rs")
LARGEST_SOURCE_BYTES = 8 << 20
LONGEST_SOURCE_LINE = 200


def symbolise(
    addresses: Collection[tuple[str, int]], root: str | None
) -> dict[tuple[str, int], Frame]:
    """Each (module, offset) gets a frame.

    One that cannot be resolved keeps its module and offset, as all do if `root` is None.
    """
    frames = {}
    for module, group in itertools.groupby(sorted(addresses), key=lambda address: address[0]):
        offsets = [offset for _, offset in group]
        answers = _ask("" if root is None else root + module, offsets)
        for offset, function, place in zip(offsets, answers[::2], answers[1::2], strict=True):
            file, _, line = place.partition(" (discriminator")[0].rpartition(":")
            known = line.isdecimal() and int(line) > 0
            frames[module, offset] = Frame(
                file=file if known else f"{module}+{offset:#x}",
                line=int(line) if known else None,
                function="" if function == "??" else function,
            )
    return frames


def _ask(path: str, offsets: list[int]) -> list[str]:
    """Two lines for each offset: a function, and "file:line"."""
    import shutil
    import subprocess

    unknown = ["??", "??:0"] * len(offsets)
    tool = shutil.which("addr2line") or shutil.which("llvm-addr2line")
    if tool is None or not os.path.isabs(path) or not os.path.isfile(path):
        return unknown
    try:
        result = subprocess.run(
            [tool, "-f", "-C", "-e", path, *map(hex, offsets)],
            env={"PATH": os.defpath},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return unknown
    lines = result.stdout.decode(errors="replace").split("\n")[:-1]
    return lines if len(lines) == len(unknown) else unknown


def source_of(frame: Frame, root: str) -> str | None:
    path = root + frame.file
    if not frame.line or not path.endswith(SOURCE_SUFFIXES):
        return None
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > LARGEST_SOURCE_BYTES:
            return None
        with open(path, encoding="utf-8", errors="replace") as lines:
            line = next(itertools.islice(lines, frame.line - 1, None), "")
    except OSError:
        return None
    return line.strip()[:LONGEST_SOURCE_LINE] or None
