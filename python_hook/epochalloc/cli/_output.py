"""The files that commands write."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from epochalloc.cli import CommandError


@contextlib.contextmanager
def writing(path: str, replace: bool = True) -> Iterator[BinaryIO]:
    """A new file is its owner's alone. One that may not be replaced is also unbuffered."""
    try:
        with _replacement(path) if replace else _new_file(path) as file:
            yield file
    except FileExistsError:
        raise CommandError(f"{path} exists already: remove it, or choose another name") from None
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from None


def _new_file(path: str) -> BinaryIO:
    return open(path, "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))


@contextlib.contextmanager
def _replacement(path: str) -> Iterator[BinaryIO]:
    """The file that was there stays until the new one is whole."""
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as device:
            yield device
        return
    path = os.path.realpath(path)
    descriptor, draft = tempfile.mkstemp(prefix=".epochalloc-", dir=os.path.dirname(path))
    try:
        with open(descriptor, "wb") as file:
            yield file
        if os.path.exists(path):
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def refuse_to_overwrite(source: str, output: str) -> None:
    with contextlib.suppress(OSError):
        if os.path.samefile(source, output):
            raise CommandError(f"{output} is the file being read: choose another name")
