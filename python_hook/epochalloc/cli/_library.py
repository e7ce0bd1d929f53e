"""Finds the preload library, under a name that LD_PRELOAD can hold."""

import os
import stat

from epochalloc import _native
from epochalloc.cli import CommandError

FILE_NAME = "libepochalloc_preload.so"


def preload_path() -> str:
    path = os.path.join(os.path.dirname(os.path.abspath(_native.__file__)), "lib", FILE_NAME)
    if not os.path.isfile(path):
        raise CommandError(f"{path} is missing: reinstall the package")
    return path if _fits_preload(path) else _link_to(path)


def _fits_preload(path: str) -> bool:
    """The loader splits at spaces and colons, and offers no way to quote."""
    return not any(char == ":" or char.isspace() for char in path)


def _link_to(path: str) -> str:
    import hashlib
    import tempfile

    name = f"{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}-{FILE_NAME}"
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folders = (
        os.path.join(cache, "epochalloc"),
        os.path.join(tempfile.gettempdir(), f"epochalloc-links-{os.geteuid()}"),
    )
    for folder in folders:
        link = os.path.join(folder, name)
        if os.path.isabs(link) and _fits_preload(link) and _make_link(link, path):
            return link
    raise CommandError(
        f"LD_PRELOAD cannot hold {path!r}, and no link to it can be made in {' or '.join(folders)}:"
        " install under a path with no space or colon, or set XDG_CACHE_HOME to one"
    )


def _make_link(link: str, target: str) -> bool:
    folder = os.path.dirname(link)
    try:
        os.makedirs(folder, mode=0o755, exist_ok=True)
        # Whoever can write to the folder chooses the code that the worker loads.
        status = os.lstat(folder)
        shared = status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if shared or not stat.S_ISDIR(status.st_mode):
            return False
        try:
            os.symlink(target, link)
        except FileExistsError:
            return os.readlink(link) == target
    except OSError:
        return False
    return True
