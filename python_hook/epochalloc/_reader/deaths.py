"""Finds the snapshot files that killed processes have left."""

import contextlib
import math
import os
import re
from collections.abc import Container
from pathlib import Path

from epochalloc import _native

_NAME = re.compile(r"epochalloc-([0-9]+)-([0-9]+)\.snapshot")


def files(
    directory: Path | None = None, pid: int | None = None, since: float = -math.inf
) -> list[Path]:
    """The newest first. By default, those in EPOCHALLOC_SNAPSHOT_DIR and the default directory.

    Files that were last written before the Unix time `since` are left out.
    """
    found = {}
    for folder in [directory] if directory else _usual_directories():
        for file in folder.glob(f"epochalloc-{'*' if pid is None else pid}-*.snapshot"):
            # A worker that exits removes its file.
            with contextlib.suppress(OSError):
                if (identity := identity_of(file)) and (written := file.stat().st_mtime) >= since:
                    found[file] = written, identity
    if not found:
        return []
    alive = running({identity[1] for _, identity in found.values()})
    newest_first = sorted(found, key=found.__getitem__, reverse=True)
    return [file for file in newest_first if found[file][1] not in alive]


def identity_of(file: Path) -> tuple[int, int] | None:
    """The PID and the start time, in clock ticks, of the process that wrote the file."""
    match = _NAME.fullmatch(file.name)
    return (int(match[1]), int(match[2])) if match else None


def running(start_ticks: Container[int]) -> set[tuple[int, int]]:
    """The identities of the processes that started at those times, as they see themselves."""
    found = set()
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            if fields[0] not in b"ZX" and int(fields[19]) in start_ticks:
                inner = re.search(rb"^NSpid:.*?([0-9]+)$", (folder / "status").read_bytes(), re.M)
                found.add((int(inner[1] if inner else folder.name), int(fields[19])))
    return found


def _usual_directories() -> list[Path]:
    chosen = _native.snapshot_directory()
    # Root may ask about any user's workers.
    defaults = Path("/tmp").glob(f"epochalloc-{os.geteuid() or '[0-9]*'}")
    return [*defaults, *([Path(chosen)] if chosen else [])]
