"""Running out of memory is a MemoryError, after which the process carries on."""

import json

import pytest

from tests.support.child import MIB
from tests.support.processes import observe, python_command, run


def test_an_impossible_size_is_a_memory_error(mode):
    code = """
        kept, errors = bytearray(b"kept"), 0
        for attempt in (lambda n: bytes(n), lambda n: b"x" * n, lambda n: kept.__imul__(n // 4)):
            try:
                attempt(1 << 60)
            except MemoryError:
                errors += 1
        report([errors, kept.decode()])
    """
    assert observe(code, mode) == [3, "kept"]


@pytest.mark.parametrize("size", [200, 20_000, 8 * MIB])
@pytest.mark.parametrize("limit", ["-v", "-d"])
def test_filling_a_ulimit_twice(mode, limit, size):
    code = f"""
        import epochalloc
        def fill():
            blocks = [None] * (400 * {MIB} // {size})
            try:
                for n in range(len(blocks)):
                    blocks[n] = b"x" * size
            except MemoryError:
                del blocks
                return n * size
        size = {size}
        print([fill(), fill(), epochalloc.install().python_raw.active * 1])
    """
    limited = ["bash", "-c", f'ulimit {limit} {400 * 1024} && exec "$@"', "bash"]
    first, second, active = json.loads(run(*limited, *python_command(code, mode)).stdout)
    assert active
    assert min(first, second) > 200 * MIB
