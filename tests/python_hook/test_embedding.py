"""A host that finalizes Python and starts it again, which from 3.12 on resets the allocators."""

import json
import sys
from pathlib import Path

import pytest

import _epochalloc_startup
import epochalloc
from tests.python_hook.pymem import FREE_THREADED
from tests.support.conda import conda_prefix
from tests.support.processes import preload_library, run, system_library

WORK = """
import epochalloc, json
from epochalloc import _native
{first}
rows = {{n: [str(n) * (n % 200)] for n in range(50_000)}}
print(json.dumps(_native.check_python_hook(_native.RAW)), flush=True)
"""
BUILD_FACTS = """
import json, sys, sysconfig
facts = sysconfig.get_config_vars("INCLUDEPY", "LIBDIR", "LDVERSION")
print(json.dumps([*facts, sys.version_info >= (3, 12)]))
"""


class Host:
    def __init__(self, python, folder):
        self.python, self.program = python, folder / "host"
        include, libraries, version, self.resets = json.loads(run(python, "-c", BUILD_FACTS).stdout)
        source = Path(__file__).with_name("restarting_host.c")
        link = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", f"-lpython{version}"]
        run("cc", source, f"-I{include}", "-o", self.program, *link)
        (folder / "epochalloc").symlink_to(Path(epochalloc.__file__).parent)
        (folder / "_epochalloc_startup.py").symlink_to(_epochalloc_startup.__file__)

    def why_off_in_each_run(self, first="", **env):
        env["PYTHONPATH"] = self.program.parent
        result = run(self.program, self.python, *[WORK.format(first=first)] * 3, env=env)
        return [json.loads(line) for line in result.stdout.splitlines()]

    def hooked_in_each_run(self, first="", **env):
        return [reason is None for reason in self.why_off_in_each_run(first, **env)]


# Whichever Python runs the tests, one that resets is among those tested.
@pytest.fixture(scope="module", params=["own"] if FREE_THREADED else ["own", "conda-3.13"])
def host(request, tmp_path_factory):
    is_own = request.param == "own"
    python = sys.executable if is_own else conda_prefix("python=3.13") / "bin" / "python"
    return Host(python, tmp_path_factory.mktemp("embedding"))


def test_coverage_is_read_back_after_a_restart(host):
    hooked = host.hooked_in_each_run(LD_PRELOAD=preload_library())
    assert hooked == [True, not host.resets, not host.resets]


def test_install_brings_the_hooks_back(host):
    hooked = host.hooked_in_each_run("epochalloc.install()", LD_PRELOAD=preload_library())
    assert hooked == [True] * 3


def test_restart_with_pymalloc_over_the_arena_hook(host):
    hooked = host.hooked_in_each_run(LD_PRELOAD=preload_library(), PYTHONMALLOC="default")
    assert hooked == [False] * 3


@pytest.mark.parametrize("way", ["late", "behind-jemalloc"])
def test_hooks_that_a_restart_would_orphan_are_not_set_over_another_malloc(host, way):
    if way == "late":
        reasons = host.why_off_in_each_run("epochalloc.install()")
    else:
        libraries = f"{system_library('libjemalloc.so.2')}:{preload_library()}"
        reasons = host.why_off_in_each_run(LD_PRELOAD=libraries)
    assert len(reasons) == 3
    assert all("may restart" in reason if host.resets else reason is None for reason in reasons)
