"""A host that finalizes Python and starts it again, which from 3.12 on resets the allocators."""

import json
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.processes import preload_library, run, system_library

RESETS = sys.version_info >= (3, 12)
WORK = """
import epochalloc, json
from epochalloc import _native
{first}
rows = {{n: [str(n) * (n % 200)] for n in range(50_000)}}
print(json.dumps(_native.check_python_hook(_native.RAW) is None), flush=True)
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    program = tmp_path_factory.mktemp("embedding") / "host"
    folder, version = sysconfig.get_config_vars("LIBDIR", "LDVERSION")
    source = Path(__file__).with_name("restarting_host.c")
    link = [f"-L{folder}", f"-Wl,-rpath,{folder}", f"-lpython{version}"]
    run("cc", source, f"-I{sysconfig.get_path('include')}", "-o", program, *link)
    return program


def hooked_in_each_run(host, first="", **env):
    result = run(host, sys.executable, *[WORK.format(first=first)] * 3, env=env)
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_coverage_is_read_back_after_a_restart(host):
    assert hooked_in_each_run(host, LD_PRELOAD=preload_library()) == [True, not RESETS, not RESETS]


@pytest.mark.parametrize("preloaded", [False, True])
def test_install_brings_the_hooks_back(host, preloaded):
    library = preload_library() if preloaded else None
    assert hooked_in_each_run(host, "epochalloc.install()", LD_PRELOAD=library) == [True] * 3


def test_restart_with_pymalloc_over_the_arena_hook(host):
    hooked = hooked_in_each_run(host, LD_PRELOAD=preload_library(), PYTHONMALLOC="default")
    assert hooked == [False] * 3


def test_hooks_that_a_restart_would_orphan_are_not_set_over_another_malloc(host):
    libraries = f"{system_library('libjemalloc.so.2')}:{preload_library()}"
    assert hooked_in_each_run(host, LD_PRELOAD=libraries) == [not RESETS] * 3
