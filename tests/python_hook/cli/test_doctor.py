"""`epochalloc doctor`."""

import re
import sys

import pytest

from tests.python_hook.pymem import FREE_THREADED
from tests.support.processes import run


def doctor(flags=(), **options):
    """The exit status, each check's state in each section, and the text."""
    result = run(sys.executable, *flags, "-m", "epochalloc", "doctor", check=False, **options)
    states = {}
    for name, state in re.findall(r"^  (\w+) +(\w+) ", result.stdout, re.MULTILINE):
        states.setdefault(name, []).append(state)
    return result.returncode, states, result.stdout


@pytest.fixture
def without_torch(tmp_path):
    """An environment in which `import torch` finds nothing, which also saves its time."""
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    return {"PYTHONPATH": tmp_path}


def test_every_hook_is_proven():
    status, states, _ = doctor(env={"EPOCHALLOC_LIMIT": "off"})
    assert states == {
        "environment": ["ok"],
        "memory_limit": ["absent"],
        "ucx": ["ok"],
        **{name: ["ok"] for name in ("pyarrow", "polars", "DuckDB")},
        "malloc": ["ok"],
        "python": ["off" if FREE_THREADED else "ok"] * 2,
        "python_raw": ["ok"] * 2,
        "python_arena": ["ok"] * 2,
        "torch": ["ok"] * 2,
        "pacer": ["off" if FREE_THREADED else "ok"] * 2,
    }
    assert status == FREE_THREADED


def test_a_pacer_that_was_turned_off_is_no_fault(without_torch):
    status, states, text = doctor(env=without_torch | {"EPOCHALLOC_PACER": "0"})
    assert (status, states["pacer"]) == (FREE_THREADED, ["absent"] * 2)
    assert "EPOCHALLOC_PACER is off" in text


def test_a_missing_torch_is_no_fault(without_torch):
    status, states, _ = doctor(env=without_torch)
    assert (status, states["torch"]) == (FREE_THREADED, ["absent"] * 2)


@pytest.mark.parametrize(("bound", "words"), [(None, "sets {}=1024"), ("1G", "keeps your {}=1G")])
def test_the_limit_and_the_bound_for_ucx_are_shown(without_torch, bound, words):
    name = "UCX_RCACHE_MAX_UNRELEASED"
    _, _, text = doctor(env=without_torch | {"EPOCHALLOC_LIMIT": "2G", name: bound})
    assert re.search(r"memory_limit +ok +2048 MiB", text)
    assert words.format(name) in text


def test_what_run_does_for_each_library_is_shown(without_torch):
    _, _, text = doctor(env=without_torch | {"ARROW_DEFAULT_MEMORY_POOL": "jemalloc"})
    assert "keeps your ARROW_DEFAULT_MEMORY_POOL=jemalloc" in text
    assert "sets DUCKDB_JE_MALLOC_CONF=" in text


@pytest.mark.parametrize(
    ("flags", "env", "expected", "reason"),
    [
        ([], {"PYTHONMALLOC": "debug"}, ["off", "off"], "PYTHONMALLOC='debug'"),
        (["-X", "dev"], {}, ["off", "off"], "-X dev"),
        ([], {"PYTHONTRACEMALLOC": "1"}, ["ok", "off"], "tracemalloc is tracing"),
        ([], {"EPOCHALLOC_DISABLE": "1"}, ["off", "off"], "EPOCHALLOC_DISABLE is set"),
        ([], {"EPOCHALLOC_RETAIN": "lots"}, ["ok", "ok"], "EPOCHALLOC_RETAIN"),
    ],
)
def test_a_fault_is_named_and_fails(without_torch, flags, env, expected, reason):
    status, states, text = doctor(flags, env=without_torch | env)
    assert (status, states["python_raw"]) == (1, expected)
    assert reason in text


@pytest.mark.parametrize(
    ("source", "message"),
    [("raise OSError('no libcuda')", "no libcuda"), ("import os; os.abort()", "Aborted")],
)
def test_a_broken_torch_is_reported(tmp_path, source, message):
    (tmp_path / "torch.py").write_text(source)
    status, _, text = doctor(env={"PYTHONPATH": tmp_path})
    assert status == 1
    assert message in text
