"""Real workers record the facts from which their faults are found.

The rules themselves are tested on made-up records, in tests/alloc/diagnosis.
"""

import json
import textwrap

import pytest

from tests.python_hook.diagnosis import workers
from tests.python_hook.diagnosis.workers import KIB, MIB, site_line
from tests.support.processes import Mode, observe, preload_library, system_library
from tests.support.ucx import CURE, ucx_environment

PRELUDE = "from tests.python_hook.diagnosis.workers import *\n"


def watch(code, mode=Mode.PRELOADED, **options):
    return observe(PRELUDE + textwrap.dedent(code), mode, **options)


def diagnose(worker, messages, mode=Mode.PRELOADED, **options):
    code = f"""
        worker = serve({worker.__name__}, {messages})
        diagnosis = epochalloc.diagnose()
        report(diagnosis.as_dict() | {{"text": str(diagnosis)}})
    """
    return watch(code, mode, **options)


def first_site(diagnosis, verdict, worker):
    assert diagnosis["verdict"] == verdict, json.dumps(diagnosis)
    site = diagnosis["sites"][0]
    assert (site["file"], site["line"]) == (workers.__file__, site_line(worker))
    return site


def test_cycles_that_own_tensors_are_a_leak():
    diagnosis = diagnose(workers.jobs_in_cycles, 200)
    site = first_site(diagnosis, "leak", workers.jobs_in_cycles)
    assert site["domains"]["torch"] > 0.9 * site["growth_bytes"]
    assert diagnosis["growth_bytes_per_message"] == pytest.approx(MIB, rel=0.2)


def test_a_malloc_through_ctypes_is_traced_to_its_python_line():
    diagnosis = diagnose(workers.forgotten_free, 600)
    site = first_site(diagnosis, "leak", workers.forgotten_free)
    assert site["domains"]["malloc"] > 0.9 * site["growth_bytes"]
    assert diagnosis["growth_bytes_per_message"] == pytest.approx(64 * KIB, rel=0.2)
    assert diagnosis["growth_bytes_per_minute"] > diagnosis["growth_bytes_per_message"]


def test_kept_messages_leak_at_pickle_loads_split_by_domain(mode):
    diagnosis = diagnose(workers.kept_messages, 400, mode)
    site = first_site(diagnosis, "leak", workers.kept_messages)
    assert site["label"] == "handle"
    assert site["domains"]["python"] > 0.1 * site["growth_bytes"]
    assert site["domains"]["torch"] > 0.1 * site["growth_bytes"]
    for words in (
        "pickle.loads(wire)",
        "Python objects",
        "tensor storage",
        '"handle"',
        "estimated",
    ):
        assert words in diagnosis["text"]

    old = [group for group in diagnosis["survivors"] if group["min_age_epochs"] == 100]
    tensors = [g for g in old if (g["label"], g["domain"]) == ("handle", "torch")]
    assert sum(g["live_bytes"] for g in tensors) == pytest.approx(300 * 256 * KIB, rel=0.7)


def test_a_buffer_that_grows_by_realloc_is_a_leak_though_its_block_is_young():
    first_site(diagnose(workers.growing_log, 600), "leak", workers.growing_log)


def test_a_leak_is_found_with_no_epochs_marked():
    diagnosis = watch("""
        worker = serve(forgotten_free, 0)
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            resume(worker, 400, marked=False)
            diagnosis = epochalloc.diagnose()
            if diagnosis.verdict == "leak":
                break
        report(diagnosis.as_dict())
    """)
    assert first_site(diagnosis, "leak", workers.forgotten_free)["label"] is None
    assert diagnosis["growth_bytes_per_message"] is None


def test_scattered_survivors_are_fragmentation():
    assert diagnose(workers.scattered_survivors, 40)["verdict"] == "fragmentation"


@pytest.mark.parametrize(
    ("worker", "kind"),
    [(workers.private_maps, "anonymous"), (workers.shared_maps, "shared anonymous")],
)
def test_direct_mmaps_are_outside(worker, kind):
    diagnosis = diagnose(worker, 400)
    assert diagnosis["verdict"] == "outside"
    assert diagnosis["growth_bytes_per_message"] == pytest.approx(256 * KIB, rel=0.2)
    grown = [mapping for mapping in diagnosis["mappings"] if mapping["kind"] == kind]
    assert sum(mapping["growth_bytes"] for mapping in grown) > 20 * MIB
    assert f"{grown[0]['start']:x}-" in diagnosis["text"]
    assert CURE not in diagnosis["advice"]


def test_the_queue_of_real_ucx_is_outside_and_has_a_cure():
    diagnosis = diagnose(workers.ucx_queue, 300, env=ucx_environment("1.19") | {CURE: "inf"})
    assert diagnosis["verdict"] == "outside"
    assert sum(mapping["growth_bytes"] for mapping in diagnosis["mappings"]) > 8 * MIB
    assert f"{CURE}=1024" in diagnosis["advice"]


@pytest.mark.parametrize(
    ("library", "is_ucx"), [("libucm-1a2b3c4d.so.0.0.0", True), ("libucmx.so", False)]
)
def test_ucx_is_known_under_the_name_that_a_wheel_gives_it(tmp_path, library, is_ucx):
    (tmp_path / library).write_bytes(b"stand-in")
    code = f"""
        with open({str(tmp_path / library)!r}) as file:
            library = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        worker = serve(private_maps, 300)
        report(epochalloc.diagnose().as_dict())
    """
    diagnosis = watch(code)
    assert diagnosis["verdict"] == "outside"
    assert (CURE in diagnosis["advice"]) == is_ucx


def test_a_sawtooth_is_found_with_no_epochs_marked():
    code = """
        batch, deadline = [], time.monotonic() + 60
        while time.monotonic() < deadline and epochalloc.diagnose().verdict != "sawtooth":
            for _ in range(200):
                batch.append(b"b" * (256 * KIB))
                sum(range(200_000))
            batch.clear()
        report(epochalloc.diagnose().verdict)
    """
    assert watch(code) == "sawtooth"


def test_level_memory_in_a_librarys_pool_is_outside_and_the_library_is_named():
    diagnosis = watch(
        """
        import pyarrow
        kept = pyarrow.repeat(7, 30_000_000)
        worker = serve(bursts, 60)
        report(epochalloc.diagnose().as_dict())
        """,
        env={"ARROW_DEFAULT_MEMORY_POOL": "mimalloc"},
    )
    assert diagnosis["verdict"] == "outside"
    assert "ARROW_DEFAULT_MEMORY_POOL=system" in diagnosis["advice"]


def test_a_preloaded_process_is_not_told_to_preload():
    both = f"{system_library('libtcmalloc_minimal.so.4')}:{preload_library()}"
    diagnosis = diagnose(workers.forgotten_free, 600, Mode.PLAIN, env={"LD_PRELOAD": both})
    assert diagnosis["verdict"] == "outside"
    assert "first in" in diagnosis["advice"]
    assert "epochalloc run" not in diagnosis["advice"]


def test_a_cache_that_a_setting_keeps_is_named():
    env = {"EPOCHALLOC_RETAIN": "1G", "EPOCHALLOC_IDLE": "off"}
    diagnosis = diagnose(workers.one_large_message, 100, env=env)
    assert diagnosis["verdict"] == "cache"
    assert "EPOCHALLOC_RETAIN" in diagnosis["advice"]


def test_a_block_that_is_touched_slowly_is_no_growth_outside():
    assert diagnose(workers.buffer_touched_slowly, 390)["verdict"] == "steady"


@pytest.mark.parametrize("before", ["pass", "with epochalloc.epoch(): pass"])
def test_nor_does_a_mapping_from_start_up_make_it_so(before):
    code = f"""
        {before}
        table = mmap.mmap(-1, 40 * MIB, flags=mmap.MAP_PRIVATE)
        for mib, seconds in ((20, 1), (20, 0.3)):
            table.write(b"t" * (mib * MIB))
            time.sleep(seconds)
            epochalloc.diagnose()
        worker = serve(buffer_touched_slowly, 200)
        report(epochalloc.diagnose().verdict)
    """
    assert watch(code) == "steady"


def test_nor_does_one_that_was_filled_just_after_a_slow_scan():
    code = """
        with epochalloc.epoch():
            model = b"m" * (300 * MIB)  # so that most of the process is in the heap
            many = [mmap.mmap(-1, 4 * KIB) for _ in range(10_000)]
            table = mmap.mmap(-1, 216 * MIB, flags=mmap.MAP_PRIVATE)
            for _ in range(200):
                table.write(b"t" * MIB)
        time.sleep(1)
        epochalloc.diagnose()
        for _ in range(16):
            table.write(b"t" * MIB)
        worker = serve(buffer_touched_slowly, 0)
        for _ in range(100):
            resume(worker, 1)
            time.sleep(0.01)
        report(epochalloc.diagnose().verdict)
    """
    assert watch(code) == "steady"


def test_too_little_history_is_unknown_and_imports_are_no_history():
    verdicts = watch("""
        import torch
        verdicts = [epochalloc.diagnose().verdict]
        worker = serve(growing_log, 10)
        report([*verdicts, epochalloc.diagnose().verdict])
    """)
    assert verdicts[0] in ("unknown", "steady")
    assert verdicts[1] == "unknown"


@pytest.mark.parametrize("setting", ["EPOCHALLOC_DIAGNOSIS=0", "EPOCHALLOC_DISABLE=1"])
def test_turned_off_it_says_so(setting):
    name, value = setting.split("=")
    diagnosis = diagnose(workers.growing_log, 100, env={name: value})
    assert (diagnosis["verdict"], diagnosis["survivors"]) == ("unknown", [])
    assert name in diagnosis["text"]


def test_a_forked_child_has_a_history_of_its_own():
    assert watch("""
        import os
        leaking = serve(growing_log, 300)
        for _ in range(20_000):
            with epochalloc.epoch():
                bytes(1000)
        if os.fork() == 0:
            first = epochalloc.diagnose().verdict
            sound = serve(bursts, 200)
            report([first, epochalloc.diagnose().verdict])
            os._exit(0)
        os.wait()
    """) == ["unknown", "steady"]
