"""The files that commands write."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from epochalloc.cli import CommandError


@contextlib.contextmanager
def writing(path: str, replace: bool = True) -> Iterator[BinaryIO]:
    """A new file is its owner's alone. One that may not be replaced is also unbuffered."""
    try:
        with open(
            path,
            "wb" if replace else "xb",
            buffering=-1 if replace else 0,
            opener=lambda name, flags: os.open(name, flags, 0o600),
        ) as file:
            yield file
    except FileExistsError:
        raise CommandError(f"{path} exists already: remove it, or choose another name") from None
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from None


def refuse_to_overwrite(source: str, output: str) -> None:
    with contextlib.suppress(OSError):
        if os.path.samefile(source, output):
            raise CommandError(f"{output} is the file being read: choose another name")
