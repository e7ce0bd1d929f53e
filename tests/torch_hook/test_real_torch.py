"""The takeover on the installed torch. The import is slow, so each process notes everything."""

import functools
import importlib.util
from pathlib import Path

import pytest

from tests.support.child import MIB
from tests.support.processes import Mode, observe, run

OLDER_TENSOR = """
import torch
older = torch.ones(100_000)
assert domain_of(older.data_ptr()) is None
epochalloc.install()
older.resize_(200_000)
assert domain_of(older.data_ptr()) == "torch" and older[:100_000].sum() == 100_000
del older
"""
DISABLED = {"EPOCHALLOC_DISABLE": "1"}
WAYS = {
    "plain": (Mode.PLAIN, "", None),
    "preloaded": (Mode.PRELOADED, "", None),
    "preloaded-and-installed": (Mode.PRELOADED, "import torch; epochalloc.install()", None),
    "installed-before-import": (Mode.LATE, "", None),
    "installed-after-import": (Mode.PLAIN, OLDER_TENSOR, None),
    "disabled": (Mode.PRELOADED, "import torch; epochalloc.install()", DISABLED),
}
ACTIVE = [way for way in WAYS if way not in ("plain", "disabled")]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    library = tmp_path_factory.mktemp("extension") / "libcaller.so"
    c10 = Path(importlib.util.find_spec("torch").origin).parent / "lib/libc10.so"
    run(
        "c++", "-shared", "-fPIC", "-o", library, Path(__file__).parent / "fake_c10/caller.cpp", c10
    )

    @functools.cache
    def under(way):
        mode, first, env = WAYS[way]
        notes = f"from tests.torch_hook import probe; report(probe.everything({str(library)!r}))"
        return observe(f"{first}\n{notes}", mode, env=env)

    return under


@pytest.mark.parametrize("way", ACTIVE)
def test_every_kind_of_storage_is_in_the_torch_domain(seen, way):
    assert seen(way)["domains"] == dict.fromkeys(seen("plain")["domains"], "torch")


@pytest.mark.parametrize("way", ACTIVE)
def test_the_ledger_follows_an_unpickled_tensor(seen, way):
    grown, left = seen(way)["ledger"]
    assert 4 * MIB <= grown <= 4.5 * MIB
    assert left == 0


@pytest.mark.parametrize("way", ACTIVE)
def test_a_library_loaded_later_shares_the_heap(seen, way):
    assert seen(way)["later_library"] == ["torch", 0]


@pytest.mark.parametrize("way", ACTIVE)
@pytest.mark.parametrize(
    "fact", ["misalignments", "empty", "profile", "out_of_memory", "convolution"]
)
def test_torch_behaves_as_it_does_alone(seen, way, fact):
    assert seen(way)[fact] == seen("plain")[fact]


def test_what_torch_does_alone(seen):
    plain = seen("plain")
    assert set(plain["domains"].values()) == {None}
    assert plain["misalignments"] == [0]
    assert plain["empty"] == 0
    assert ["aten::add", 4000, 4000] in plain["profile"]
    assert "DefaultCPUAllocator: can't allocate memory" in plain["out_of_memory"][1]


def test_disabled_passes_everything_through(seen):
    assert seen("disabled") == seen("plain")
