"""The kernel's account of another process."""

import os
from pathlib import Path


def bytes_in_status(status: str, *fields: str) -> int:
    """The sum of those fields in the text of a /proc/PID/status, or a file like it."""
    lines = status.splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(fields))


def _status_bytes(pid: int, *fields: str) -> int:
    return bytes_in_status(Path(f"/proc/{pid}/status").read_text(), *fields)


def anonymous_bytes(pid: int) -> int:
    """RSS without mapped files and shared memory, which are the same under any allocator."""
    return _status_bytes(pid, "RssAnon")


def resident_bytes(pid: int) -> int:
    """What a heap can cost: RSS without the files that are mapped, plus swap and page tables."""
    return _status_bytes(pid, "RssAnon", "RssShmem", "VmSwap", "VmPTE")


def private_bytes(pid: int) -> int:
    """What a forked child adds: pages that it wrote or copied, swap and page tables."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    # Private_Clean would add mapped files. Its part that is heap, after MADV_FREE, is LazyFree.
    return bytes_in_status(rollup, "Private_Dirty:", "LazyFree:", "Swap:") + page_table_bytes(pid)


def proportional_bytes(pid: int) -> int:
    return bytes_in_status(Path(f"/proc/{pid}/smaps_rollup").read_text(), "Pss:")


def page_table_bytes(pid: int) -> int:
    return _status_bytes(pid, "VmPTE")


def mapping_count(pid: int) -> int:
    return Path(f"/proc/{pid}/maps").read_bytes().count(b"\n")


def restart_peak(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_bytes(pid: int) -> int:
    """The highest `resident_bytes` since `restart_peak`, with files and page tables as of now."""
    return _status_bytes(pid, "VmHWM", "VmPTE") - _status_bytes(pid, "RssFile")


def bytes_below_peak(pid: int) -> int:
    """How far RSS has fallen from its highest since `restart_peak`."""
    status = Path(f"/proc/{pid}/status").read_text()
    return bytes_in_status(status, "VmHWM") - bytes_in_status(status, "VmRSS")


def has_loaded(pid: int, library: str) -> bool:
    """Whether a build of `library`, given by path or by name, is mapped."""
    name = os.path.basename(os.path.realpath(library) if "/" in library else library)
    return f"/{name}" in Path(f"/proc/{pid}/maps").read_text()
