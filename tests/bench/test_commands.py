"""Each command runs to its end at a small size. Speed is never asserted."""

import json
import re

import pytest

from bench import allocators
from bench.compare.setups import SETUPS
from bench.workloads import WORKLOADS
from tests.support.processes import run, run_bench, system_library

QUICK = ("--rounds", "1", "--idle", "0.01")


def rows(text):
    """The last row of each title in the Markdown tables of `text`."""
    lines = [line.strip("|").split("|") for line in text.splitlines() if line.startswith("|")]
    return {title.strip(): [cell.strip() for cell in cells] for title, *cells in lines}


@pytest.fixture(scope="module")
def mimalloc3(tmp_path_factory):
    """mimalloc 2 behind a library that reports version 3, since Debian 12 has no real one."""
    path = tmp_path_factory.mktemp("mimalloc3") / "libstand_in.so"
    # Libraries that a preloaded one needs come after libc, so it has to forward malloc itself.
    source = """
        #include <stddef.h>
        void *mi_malloc(size_t), *mi_calloc(size_t, size_t), *mi_realloc(void*, size_t);
        void *mi_aligned_alloc(size_t, size_t), mi_free(void*);
        int mi_posix_memalign(void**, size_t, size_t);
        void* malloc(size_t bytes) { return mi_malloc(bytes); }
        void* calloc(size_t count, size_t bytes) { return mi_calloc(count, bytes); }
        void* realloc(void* block, size_t bytes) { return mi_realloc(block, bytes); }
        void* aligned_alloc(size_t a, size_t n) { return mi_aligned_alloc(a, n); }
        void free(void* block) { mi_free(block); }
        int posix_memalign(void** out, size_t a, size_t n) { return mi_posix_memalign(out, a, n); }
        int mi_version(void) { return 30403; }
    """
    real = system_library("libmimalloc.so.2")
    run("cc", "-shared", "-fPIC", "-o", path, "-xc", "-", "-xnone", real, input=source)
    return path


def test_demo():
    table = rows(run_bench("demo", "--messages", "60").stdout)
    assert table[""] == ["glibc", "epochalloc"]
    glibc, ours = (int(cell.removesuffix(" MiB")) for cell in table["live: still in use"])
    assert ours == pytest.approx(glibc, rel=0.2)
    assert all(float(cell.removesuffix(" s")) > 0 for cell in table["Time in the worker"])


def test_service_reports_memory_over_time(tmp_path):
    chosen = ("--workloads", "documents", "--setups", "epochalloc", "--workers", "2")
    out = run_bench("service", *chosen, "--scale", "0.3", "--busy", "0.5", "--output", tmp_path)
    runs = json.loads((tmp_path / "results.json").read_text())["workloads"]["documents"]
    assert list(runs) == ["glibc", "epochalloc"]
    for name, each in runs.items():
        assert len(each["seconds"]) == len(each["series_mib"]) > 10
        # Each worker parses one document of 70,000 events.
        assert max(each["series_mib"]) > 30
        assert float(rows(out.stdout)[name][0]) < max(each["series_mib"])
    assert (tmp_path / "service-over-time.png").read_bytes().startswith(b"\x89PNG")


def test_compare_runs_every_setup(tmp_path):
    modes = ("--mode", "pause", "--mode", "no-thp")
    chosen = ("--workloads", "documents", "--scale", "0.05")
    out = run_bench("compare", *chosen, *modes, *QUICK, "--output", tmp_path).stdout
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["version"], results["missing"]) == (1, {})
    setups = results["workloads"]["documents"]["setups"]
    assert list(setups) == [name for name in SETUPS if not name.startswith("mimalloc3")]
    assert all(len(row["series_mib"]) == 4 and row["seconds"] > 0 for row in setups.values())
    assert all(row["cpu_seconds"] > 0 and row["p99_seconds"] > 0 for row in setups.values())
    assert rows(out)["glibc"][0].endswith(" at 1.00x")
    assert "What epochs are worth" in out
    for plot in ("rss-over-time.png", "memory-against-time.png"):
        assert (tmp_path / plot).read_bytes().startswith(b"\x89PNG")


def test_compare_runs_every_workload(tmp_path):
    run_bench("compare", "--setups", "glibc", "--scale", "0.2", *QUICK, "--output", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())["workloads"]
    assert list(results) == list(WORKLOADS)
    # The two ways of sending tensors carry the same requests.
    pickled, framed = (results[name]["live_series_mib"][-1] for name in ("rpc-c10", "rpc-buffers"))
    assert pickled > 5
    assert framed == pytest.approx(pickled, rel=0.25)


@pytest.mark.parametrize("workload", ["threads", "libtorch"])
def test_compare_serves_from_a_forked_child(tmp_path, workload):
    chosen = ("--workloads", workload, "--setups", "epochalloc", "--scale", "0.05")
    repeats = ("--rounds", "2", "--passes", "2", "--idle", "0.01")
    out = run_bench("compare", *chosen, *repeats, "--mode", "fork", "--output", tmp_path).stdout
    assert "a forked child's private memory" in out
    setups = json.loads((tmp_path / "results.json").read_text())["workloads"][workload]["setups"]
    assert list(setups) == ["glibc", "epochalloc"]
    for row in setups.values():
        assert 0 < min(row["series_mib"]) <= max(row["series_mib"]) <= row["peak_mib"]
        assert len(row["seconds_by_round"]) == 2


def test_compare_names_a_peer_that_is_absent_or_does_not_serve_malloc(tmp_path):
    out = run_bench(
        "compare",
        *("--workloads", "threads", "--scale", "0.02", "--setups", "jemalloc,mimalloc-lean"),
        *("--library", f"jemalloc={tmp_path}/absent.so"),
        *("--library", f"mimalloc={system_library('libm.so.6')}"),
        *QUICK,
        *("--output", tmp_path),
    ).stdout
    assert re.search(r"jemalloc was not measured: .*absent.so was not found", out)
    assert re.search(r"mimalloc was not measured: .*glibc serves malloc", out)
    assert not {"jemalloc", "mimalloc-lean"} & set(rows(out))


def test_micro(tmp_path):
    options = ("--rounds", "1", "--seconds", "0.001", "--json", tmp_path / "micro.json")
    cases = "bytes:64$|bytes:64/real|to_bytes:4096|1000:4/|threads:64|live_gib:0/"
    run_bench("micro", "--filter", cases, "--allocators", "mimalloc,epochalloc", *options)
    results = json.loads((tmp_path / "micro.json").read_text())["cases"]
    kinds = {case.partition("/")[0] for case in results}
    assert {"malloc_free", "cross_thread_free", "realloc_growth", "tensor_empty"} < kinds
    assert {"own_empty_epoch", "own_stats", "batch_in_threads"} < kinds
    assert all(row["epochalloc"]["nanoseconds"] > 0 for row in results.values())
    (message,) = (row for case, row in results.items() if case.startswith("message"))
    assert message["mimalloc"]["live_mib"] == message["epochalloc"]["live_mib"] > 0


def test_startup():
    result = run_bench("startup", "--runs", "2")
    table = rows(result.stdout)
    assert set(allocators.NAMES) - set(table) == {"mimalloc3"}
    assert "mimalloc3" not in result.stdout + result.stderr
    assert all(re.fullmatch(r"[+-][\d.]+", cell) for cell in table["epochalloc"])


def test_compare_puts_mimalloc_3_beside_mimalloc_2(tmp_path, mimalloc3):
    chosen = ("--workloads", "documents", "--scale", "0.03", "--library", f"mimalloc3={mimalloc3}")
    out = run_bench("compare", *chosen, *QUICK, "--output", tmp_path).stdout
    assert set(SETUPS) < set(rows(out))


def test_micro_puts_mimalloc_3_beside_mimalloc_2(tmp_path, mimalloc3):
    options = ("--rounds", "1", "--seconds", "0.001", "--json", tmp_path / "micro.json")
    chosen = ("--filter", "^batch/bytes:64$", "--library", f"mimalloc3={mimalloc3}")
    table = rows(run_bench("micro", *chosen, *options).stdout)
    assert table["Nanoseconds (waste)"] == [*allocators.NAMES, "to mimalloc", "to mimalloc3"]
    assert all(table["batch/bytes:64"])


def test_startup_puts_mimalloc_3_beside_mimalloc_2(mimalloc3):
    out = run_bench("startup", "--runs", "1", "--library", f"mimalloc3={mimalloc3}").stdout
    assert set(allocators.NAMES) < set(rows(out))


def test_a_mimalloc_of_the_wrong_version_is_refused(mimalloc3):
    for library, complaint in (
        (f"mimalloc3={system_library('libmimalloc.so.2')}", "is not mimalloc 3"),
        (f"mimalloc={mimalloc3}", "as --library mimalloc3=PATH"),
    ):
        result = run_bench("startup", "--library", library, check=False)
        assert result.returncode == 1
        assert complaint in result.stderr


def test_choosing_mimalloc_3_needs_its_library(tmp_path):
    result = run_bench("compare", "--setups", "mimalloc3", "--output", tmp_path, check=False)
    assert result.returncode == 1
    assert "mimalloc3 needs --library mimalloc3=PATH" in result.stderr


@pytest.mark.parametrize(
    ("command", "option", "value"),
    [
        ("compare", "--setups", "hoard"),
        ("compare", "--rounds", "0"),
        ("compare", "--passes", "0"),
        ("compare", "--scale", "nan"),
        ("micro", "--filter", "("),
        ("startup", "--library", "jemalloc"),
    ],
)
def test_a_bad_option_is_named(command, option, value):
    result = run_bench(command, option, value, check=False)
    assert result.returncode == 2
    assert f"argument {option}" in result.stderr
