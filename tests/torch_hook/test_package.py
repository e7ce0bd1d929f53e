"""find_package(epochalloc), from a CMake project of its own."""

import sys
from pathlib import Path

import pytest

from bench import native
from tests.support.child import MIB
from tests.support.processes import Mode, observe, preload_library, run


@pytest.fixture(scope="module")
def prefix():
    return native.install_epochalloc()


@pytest.fixture(scope="module")
def consumer(prefix):
    source = Path(__file__).parent / "consumer"
    # A folder for each torch, since the version matrix runs these tests under several.
    folder = native.BUILD / f"consumer-{Path(sys.prefix).name}"
    return native.build(source, folder, f"-DCMAKE_PREFIX_PATH={prefix}")


def test_the_preload_library_is_out_of_ldconfigs_sight(prefix):
    found = [path.relative_to(prefix) for path in prefix.rglob("*preload*")]
    assert found == [Path("lib/epochalloc/libepochalloc_preload.so")]


@pytest.mark.parametrize("preloaded", [False, True])
@pytest.mark.parametrize(("disable", "domain"), [("0", "0\n"), ("1", "-1\n")])
def test_linking_malloc_is_enough(consumer, preloaded, disable, domain):
    env = {"LD_PRELOAD": preload_library() if preloaded else None, "EPOCHALLOC_DISABLE": disable}
    assert run(consumer / "names_no_symbol", env=env).stdout == domain


@pytest.mark.parametrize("disable", ["0", "1"])
def test_the_c10_allocator(consumer, disable):
    result = run(consumer / "allocator_test", env={"EPOCHALLOC_DISABLE": disable})
    assert "[  PASSED  ] 6 tests" in result.stdout


@pytest.mark.parametrize("mode", list(Mode))
@pytest.mark.parametrize("linked_first", [False, True])
def test_preloaded_linked_and_imported_share_one_heap(consumer, mode, linked_first):
    load = f"import ctypes; linked = ctypes.CDLL({str(consumer / 'liblinked.so')!r})"
    code = f"""
        {load}
        linked.linked_allocate.restype = ctypes.c_void_p
        block = linked.linked_allocate(ctypes.c_size_t(4 * MIB))
        cores = {{
            line.split()[-1] for line in open("/proc/self/maps")
            if "/libepochalloc.so" in line or "/libepochalloc_preload" in line
        }}
        python_says = epochalloc.stats().domains["torch"].live_bytes
        report([domain_of(block), python_says, linked.linked_torch_bytes(), len(cores)])
    """
    env = {"LD_PRELOAD": consumer / "liblinked.so" if linked_first else None}
    domain, python_says, library_says, cores = observe(code, mode, env=env)
    assert (domain, cores) == ("torch", 1)
    assert python_says == library_says >= 4 * MIB
