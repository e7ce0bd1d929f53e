"""The figures that come from /proc, in a real gVisor sandbox. It needs root."""

import json

import pytest

from tests.support.child import MIB
from tests.support.processes import Mode, python_command, run

WORKER = """
    import epochalloc, json, mmap, sys
    found = [epochalloc.stats().outside_bytes]
    with open(sys.argv[1], "rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    sum(mapped[::4096])
    found.append(epochalloc.stats().outside_bytes)
    anonymous = mmap.mmap(-1, 64 << 20, flags=mmap.MAP_PRIVATE)
    anonymous[::4096] = bytes(len(anonymous) // 4096)
    found.append(epochalloc.stats().outside_bytes)
    total = 1024 * int(open("/proc/meminfo").readline().split()[1])
    print(json.dumps([found, epochalloc.stats().limit_bytes, total]))
"""


def test_mapped_files_are_not_outside_memory_and_the_limit_is_the_sandboxs(tmp_path):
    (tmp_path / "file").write_bytes(bytes(100 * MIB))
    sandbox = ["runsc", f"--root={tmp_path}/state", "--network=none", "--ignore-cgroups", "do"]
    output = run(*sandbox, *python_command(WORKER, Mode.PRELOADED), tmp_path / "file").stdout
    (start, with_file, with_anonymous), limit, total = json.loads(output)
    assert start < 12 * MIB
    assert with_file == pytest.approx(start, abs=4 * MIB)
    assert with_anonymous == pytest.approx(start + 64 * MIB, abs=4 * MIB)
    assert limit == total
