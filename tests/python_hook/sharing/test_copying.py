"""What plain forked children are seen to share and to copy."""

import json
import textwrap

import pytest

from bench import memory
from tests.python_hook.diagnosis.running import command, running
from tests.python_hook.sharing.watching import rows_of
from tests.support.child import MIB, wait_until
from tests.support.processes import Mode, observe, system_library

TABLE = "import gc, os; table = [[str(n)] for n in range(500_000)]\n"


def in_child(code, before=""):
    child = textwrap.indent(textwrap.dedent(code), "    ")
    code = f"{TABLE}{before}\nif os.fork() == 0:\n{child}\n    os._exit(0)\nos.wait()"
    return observe(code, Mode.PRELOADED)


@pytest.mark.parametrize(
    ("work", "blames_collector"), [("gc.collect()", True), ("sum(map(len, table))", False)]
)
def test_the_collectors_writes_are_told_from_the_programs(work, blames_collector):
    diagnosis = in_child(f"""
        with epochalloc.epoch():
            {work}
        report(epochalloc.diagnose().as_dict())
    """)
    assert (diagnosis["verdict"], diagnosis["sites"][0]["line"]) == ("copied", 2)
    assert ("gc.freeze()" in diagnosis["advice"]) == blames_collector
    assert ("writes copied 0 B" in diagnosis["summary"]) != blames_collector


def test_a_child_that_only_makes_its_own_has_copied_nothing():
    assert "copied" not in in_child("""
        own = [b"o" * MIB for _ in range(100)]
        report(epochalloc.diagnose().verdict)
    """)


def test_nor_has_a_daemon_whose_parent_has_gone():
    code = """
        parent = os.getpid()
        if os.fork() == 0:
            wait_until(lambda: os.getppid() != parent)
            own = [b"o" * MIB for _ in range(100)]
            report(epochalloc.diagnose().verdict)
    """
    assert observe(TABLE + textwrap.dedent(code), Mode.PRELOADED) != "copied"


def test_a_child_that_collects_and_then_sleeps_is_seen_from_outside():
    then = """
        if os.fork() == 0:
            with epochalloc.epoch():
                gc.collect()
            print(os.getpid(), flush=True)
            sys.stdin.read()
        else:
            os.wait()
    """
    with running(TABLE, then) as parent:
        child = int(parent.stdout.readline())
        assert json.loads(command("diagnose", child, "--json").stdout)["verdict"] == "copied"
        assert command("top", parent.pid).stdout.splitlines()[3].split()[-1] == "copied"


def test_so_is_one_that_copies_while_its_heap_rests():
    then = """
        if os.fork() == 0:
            own = [str(n) for n in range(200_000)]
            print(os.getpid(), flush=True)
            time.sleep(3)
            for row in table:
                row[0]
            os.read(0, 1)
        else:
            os.wait()
    """
    with running(TABLE, then) as parent:
        child = int(parent.stdout.readline())
        wait_until(lambda: "copied: " in command("diagnose", child).stdout)


def test_stats_follow_the_kernel():
    code = """
        def look():
            stats = epochalloc.stats()
            return stats.private_bytes, stats.proportional_bytes / proportional_bytes("self")
        before = look()
        gc.collect()
        # The figures are repeated while another thread measures, or the time for that is spent.
        after = wait_until(lambda: (now := look())[1] > 0.95 and now)
        report([before, after])
    """
    before, after = in_child(code, before="from bench.memory import proportional_bytes")
    assert before[0] < 8 * MIB < 30 * MIB < after[0]
    assert (before[1], after[1]) == pytest.approx((1, 1), rel=0.05)


def test_threads_that_ask_at_once_in_a_new_child_all_get_figures():
    code = """
        import ctypes
        from concurrent.futures import ThreadPoolExecutor
        from tests.alloc.hazards.worker import in_child

        def ask(_):
            # ctypes drops the GIL, so that this one overlaps the other threads' calls.
            ctypes.CDLL(None).epochalloc_get_stats((ctypes.c_uint64 * 512)(4096))
            return epochalloc.stats().proportional_bytes

        def least():
            with ThreadPoolExecutor(4) as pool:
                return min(pool.map(ask, range(4)))

        report(min(in_child(least) for _ in range(10)))
    """
    assert observe(TABLE + textwrap.dedent(code), Mode.PRELOADED) > MIB


def test_a_large_familys_estimate_adds_up_however_unevenly_it_has_copied():
    code = """
        data = bytearray(b"d") * (640 * MIB)
        for megabytes in (0, 100, 300):
            reader, writer = os.pipe()
            if os.fork() == 0:
                ctypes.memset((ctypes.c_char * 1).from_buffer(data), 1, megabytes * MIB)
                os.write(writer, b"!")
                sys.stdin.read()
                os._exit(0)
            os.read(reader, 1)
    """
    with running(code) as parent:
        rows = rows_of(command("top", parent.pid).stdout)
        total = rows.pop("Total")[0]
        kernels = {pid: memory.proportional_bytes(pid) for pid in rows}
    assert len(rows) == 4
    assert total == pytest.approx(sum(kernels.values()), rel=0.05)
    assert {pid: row[0] for pid, row in rows.items()} == pytest.approx(kernels, rel=0.1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("{'LD_PRELOAD': tcmalloc + ':' + os.environ['LD_PRELOAD']}", "lost the malloc hook"),
        ("{'PYTHONMALLOC': 'pymalloc'}", "lost the hook for Python's objects"),
        ("{'PYTHONMALLOC': 'malloc'}", "lost the hook for Python's objects"),
        ("{'LD_PRELOAD': ''}", "LD_PRELOAD"),
        ("{}", None),
    ],
)
def test_a_child_that_has_lost_a_hook_is_said_to_have(change, words):
    child = (
        "import epochalloc, os, sys; kept = b'k' * 20_000_000; epochalloc.diagnose();"
        "print(os.getpid(), flush=True); sys.stdin.read()"
    )
    then = f"""
        import subprocess
        tcmalloc = {system_library("libtcmalloc_minimal.so.4")!r}
        subprocess.run([sys.executable, "-c", {child!r}], env=os.environ | {change})
    """
    with running("", then) as parent:
        pid = int(parent.stdout.readline())
        for text in (command("top", parent.pid).stdout, command("diagnose", pid).stdout):
            assert words in text if words else "lost" not in text
