"""The PyMem and arena hooks keep CPython's contracts, preloaded or installed late."""

import pytest

from tests.python_hook.pymem import FREE_THREADED, HOOKED
from tests.support.child import MIB
from tests.support.processes import Mode, observe, run, system_library
from tests.support.processes import preload_library as library

families = pytest.mark.parametrize("prefix", HOOKED)


def test_importing_and_marking_epochs_installs_nothing():
    seen = observe("""
        from tests.python_hook.pymem import Family
        with epochalloc.epoch():
            report([domain_of(id(object())), domain_of(Family("PyMem_Raw").malloc(8))])
    """)
    assert seen == [None, None]


def test_install_is_idempotent_and_reports_each_hook(mode):
    first, second = observe("report([epochalloc.install().as_dict() for _ in range(2)])", mode)
    assert first == second
    assert {name: hook["active"] for name, hook in first.items()} == {
        "malloc": mode is Mode.PRELOADED,
        "python": not FREE_THREADED,
        "python_raw": True,
        "python_arena": True,
        "pacer": not FREE_THREADED,
        "torch": False,
    }
    assert all(hook["active"] == (hook["reason"] is None) for hook in first.values())
    assert "not imported yet" in first["torch"]["reason"]


def test_preloading_covers_the_objects_of_start_up():
    domain = observe("import sys; report(domain_of(id(sys.executable)))", Mode.PRELOADED)
    assert domain == (None if FREE_THREADED else "python")


@families
def test_blocks_keep_the_pymem_contract(mode, prefix):
    code = f"""
        import ctypes
        from tests.python_hook.pymem import Family
        family = Family({prefix!r})
        sizes = [0, 0, 1, 8, 17, 512, 513, 5000, 70_000, 3 * MIB]
        blocks = [family.malloc(size) for size in sizes]
        blocks += [family.calloc(0, 8), family.calloc(8, 0), family.realloc(None, 0)]
        blocks += [family.realloc(family.malloc(size), 0) for size in sizes]
        dirty = family.malloc(4000)
        ctypes.memset(dirty, 255, 4000)
        family.free(dirty)
        family.free(None)
        report(dict(
            domains=sorted({{str(domain_of(block or 0)) for block in blocks}}),
            unique=len(set(blocks)) == len(blocks),
            aligned=all(block % 16 == 0 for block in blocks),
            zeroed=ctypes.string_at(family.calloc(40, 100), 4000) == bytes(4000),
            refused=[family.calloc(1 << 40, 1 << 40), family.malloc(1 << 62)],
        ))
        for block in blocks:
            family.free(block)
    """
    assert observe(code, mode) == {
        "domains": ["python"],
        "unique": True,
        "aligned": True,
        "zeroed": True,
        "refused": [None, None],
    }


@families
def test_blocks_from_before_installation_are_resized_and_freed(prefix):
    intact = observe(f"""
        import ctypes
        from tests.python_hook.pymem import Family, churn
        family = Family({prefix!r})
        moves = [(old, new) for old in (16, 400, 600, MIB) for new in (16, 500, 9000, 2 * MIB)]
        blocks = [ctypes.memset(family.malloc(old), 7, old) for old, _ in moves]
        spare = [family.malloc(old) for old, _ in moves]
        epochalloc.install()
        blocks = [family.realloc(block, new) for block, (_, new) in zip(blocks, moves)]
        churn()
        intact = [set(ctypes.string_at(b, min(move))) == {{7}} for b, move in zip(blocks, moves)]
        for block in blocks + spare:
            family.free(block)
        report(intact)
    """)
    assert intact == [True] * 16


def test_pymalloc_may_take_new_arenas_after_late_installation():
    # Resizing an old block makes pymalloc allocate. In an arena of ours, it would look like ours.
    domains = observe("""
        from tests.python_hook.pymem import Family, churn
        family = Family("PyMem_")
        blocks = [family.malloc(16) for _ in range(50_000)]
        epochalloc.install()
        blocks = [family.realloc(block, 500) for block in blocks]
        domains = {domain_of(block) for block in blocks}
        for block in blocks:
            family.free(block)
        churn()
        report(list(domains))
    """)
    assert domains == [None]


def test_old_objects_go_back_to_pymalloc():
    freed = observe("""
        import sys
        old = [str(n) * 2 for n in range(100_000)]
        epochalloc.install()
        before = sys.getallocatedblocks()
        del old
        report(before - sys.getallocatedblocks())
    """)
    assert freed == pytest.approx(100_000, rel=0.01)


def test_a_block_that_malloc_gave_may_be_freed_through_the_hooks():
    code = """
        import ctypes
        from tests.python_hook.pymem import Family, bind
        block = bind(ctypes.CDLL(None), "malloc", ctypes.c_void_p, ctypes.c_size_t)(8 * MIB)
        before = epochalloc.stats().domains["malloc"].live_bytes
        Family("PyMem_Raw").free(block)
        report(before - epochalloc.stats().domains["malloc"].live_bytes)
    """
    assert observe(code, Mode.PRELOADED) == pytest.approx(8 * MIB, rel=0.1)


def test_frame_stacks_come_from_the_heap_and_old_ones_go_back():
    domains = observe("""
        from tests.python_hook.pymem import arena_allocator
        def descend(depth):
            return descend(depth - 1) if depth else epochalloc.install()
        allocator = arena_allocator()
        old = allocator.allocate(allocator.context, 16384)
        descend(900)
        allocator = arena_allocator()
        new = allocator.allocate(allocator.context, 16384)
        domains = [domain_of(old), domain_of(new)]
        for block in (old, new):
            allocator.free(allocator.context, block, 16384)
        report(domains)
    """)
    assert domains == [None, "python"]


def test_installing_while_threads_allocate_without_the_gil():
    damaged = observe("""
        import ctypes, threading
        from tests.python_hook.pymem import Family
        family = Family("PyMem_Raw", ctypes.CDLL(None))  # CDLL releases the GIL
        started, damaged = threading.Barrier(5), []
        def work(fill):
            started.wait()
            ours = 0
            while ours < 2000:
                block = ctypes.memset(family.malloc(200), fill, 200)
                block = family.realloc(block, 900)
                if set(ctypes.string_at(block, 200)) != {fill}:
                    damaged.append(fill)
                ours += domain_of(block) == "python"
                family.free(block)
        threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
        for thread in threads:
            thread.start()
        started.wait()
        epochalloc.install()
        for thread in threads:
            thread.join()
        report(damaged)
    """)
    assert damaged == []


def test_cycles_are_still_collected(mode):
    code = """
        import gc, weakref
        class Node: pass
        node = Node()
        node.cycle, watch = node, weakref.ref(node)
        del node
        gc.collect()
        report([watch() is None, epochalloc.install().python.reason])
    """
    collected, reason = observe(code, mode)
    assert collected
    assert "free-threaded" in reason if FREE_THREADED else reason is None


def test_subinterpreters_share_the_hooks_and_the_ledger(mode):
    # From 3.12 on, each of these has a GIL of its own, and they run at the same time.
    code = """
        import importlib, sys, threading
        names = {10: "_xxsubinterpreters", 13: "_interpreters"}
        interpreters = importlib.import_module(names[13 if sys.version_info >= (3, 13) else 10])
        script = '''if True:
            import epochalloc
            for _ in range(50):
                with epochalloc.epoch("sub"):
                    rows = [str(n) * 9 for n in range(5000)]
                    assert all(row == str(n) * 9 for n, row in enumerate(rows))
        '''
        before = epochalloc.stats().epochs_ended
        ids = [interpreters.create() for _ in range(3)]
        threads = [threading.Thread(target=interpreters.run_string, args=(i, script)) for i in ids]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        report(epochalloc.stats().epochs_ended - before)
    """
    assert observe(code, mode) == 150


@pytest.mark.parametrize("other", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
def test_hooks_work_when_another_allocator_is_preloaded_first(other):
    code = """
        from tests.python_hook.pymem import Family, churn
        churn()
        report([domain_of(Family("PyMem_Raw").malloc(8)), epochalloc.install().as_dict()])
    """
    domain, hooks = observe(code, env={"LD_PRELOAD": f"{system_library(other)}:{library()}"})
    assert domain == "python"
    assert hooks["python"]["active"] != FREE_THREADED
    assert "another allocator" in hooks["malloc"]["reason"]


def test_a_program_without_python_loads_the_library_quietly():
    result = run("cat", "/proc/self/maps", env={"LD_PRELOAD": library()})
    assert "libepochalloc_preload.so" in result.stdout
    assert "libpython" not in result.stdout
    assert result.stderr == ""


@pytest.mark.parametrize("first", ["import torch", "pass"], ids=["torch-first", "install-first"])
def test_install_hooks_torch_whenever_it_is_imported(first):
    seen = observe(f"""
        {first}
        epochalloc.install()
        import pickle, torch
        tensor = pickle.loads(pickle.dumps(torch.ones(1000)))
        report([domain_of(tensor.data_ptr()), epochalloc.install().torch.active])
    """)
    assert seen == ["torch", True]
