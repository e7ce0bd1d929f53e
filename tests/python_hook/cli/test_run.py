"""`epochalloc run` and `epochalloc path`."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import epochalloc
from epochalloc.cli._environment import FOR_LIBRARIES
from tests.support.processes import (
    COMMAND,
    LAUNCHER,
    environment,
    preload_library,
    run,
    system_library,
)

SERVES_MALLOC = "import epochalloc; print(epochalloc.install().malloc.active)"


def test_the_script_and_the_module_are_the_same_command():
    script = Path(sysconfig.get_path("scripts"), "epochalloc")
    for arguments in (["path"], ["--help"], ["--version"]):
        assert run(script, *arguments).stdout == run(*COMMAND, *arguments).stdout
    assert run(script, "--version").stdout == f"epochalloc {epochalloc.__version__}\n"


def test_path_is_what_ld_preload_needs():
    result = run(sys.executable, "-c", SERVES_MALLOC, env={"LD_PRELOAD": preload_library()})
    assert (result.stdout, result.stderr) == ("True\n", "")


@pytest.mark.parametrize("arguments", [[], ["frobnicate"], ["run"], ["run", "--"], ["path", "x"]])
def test_wrong_usage_is_explained(arguments):
    result = run(*COMMAND, *arguments, check=False)
    assert result.returncode == 2
    assert "usage: epochalloc" in result.stderr


@pytest.mark.parametrize("separator", [["--"], []])
def test_arguments_arrive_untouched(separator):
    words = ["--", "-h", "two words", "", "$HOME", "\udcff"]
    result = run(*COMMAND, "run", *separator, "printf", "%s|", *words, errors="surrogateescape")
    assert result.stdout == "|".join(words) + "|"


def test_the_command_takes_over_the_process():
    command = [*LAUNCHER, "sh", "-c", "echo $$; exit 42"]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) as process:
        assert int(process.stdout.read()) == process.pid
    assert process.returncode == 42


def test_a_signal_reaches_the_command():
    command = [*LAUNCHER, "sh", "-c", "echo ready; exec sleep 100"]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
    assert process.returncode == -signal.SIGTERM


@pytest.mark.parametrize("trap", ["", "trap '' HUP INT;"])
def test_signal_dispositions_are_the_callers(trap):
    caller = ["bash", "-c", f'{trap} exec "$@"', "bash"]
    # Signals from 32 on are libc's own.
    show = ["sed", "-nE", r"s/^(SigIgn|SigBlk):.*(.{7})$/\1 \2/p", "/proc/self/status"]
    assert run(*caller, *LAUNCHER, *show).stdout == run(*caller, *show).stdout != ""


@pytest.mark.parametrize("ctype", [None, "C", "C.UTF-8"])
def test_the_environment_is_the_callers(ctype):
    env = {"LANG": None, "LC_ALL": None, "LC_CTYPE": ctype, "ODD": "a=b\udcff"}
    plain, launched = (
        set(run(*prefix, "env", "-0", env=env, errors="surrogateescape").stdout.split("\0"))
        for prefix in ((), LAUNCHER)
    )
    for_libraries = {f"{name}={value}" for name, value in FOR_LIBRARIES.values()}
    ours = {f"LD_PRELOAD={preload_library()}", "UCX_RCACHE_MAX_UNRELEASED=1024"}
    assert plain ^ launched == ours | for_libraries


def test_the_existing_preload_is_kept_after_ours_and_nesting_adds_nothing():
    other = system_library("libjemalloc.so.2")
    env = {"LD_PRELOAD": f"{other} libm.so.6"}
    preload = run(*LAUNCHER, *LAUNCHER, "printenv", "LD_PRELOAD", env=env).stdout
    assert preload == f"{preload_library()}:{other}:libm.so.6\n"
    assert run(*LAUNCHER, sys.executable, "-c", SERVES_MALLOC, env=env).stdout == "True\n"


def test_disable_preloads_nothing():
    result = run(*LAUNCHER, "cat", "/proc/self/maps", env={"EPOCHALLOC_DISABLE": "1"})
    assert "libc" in result.stdout
    assert "libepochalloc" not in result.stdout


@pytest.mark.parametrize("name", ["EPOCHALLOC_RETAIN", "EPOCHALLOC_IDLE", "EPOCHALLOC_RETIAN"])
def test_a_bad_setting_is_refused(name):
    result = run(*LAUNCHER, "echo", "started", env={name: "lots\x1b[2J"}, check=False)
    assert (result.returncode, result.stdout) == (125, "")
    assert result.stderr.count(name) == 1
    assert "\x1b" not in result.stderr


@pytest.mark.parametrize(
    ("content", "permissions", "status", "message"),
    [
        (None, 0, 127, "command not found"),
        (b"#!/bin/sh\n", 0o644, 126, "Permission denied"),
        (b"#!/no/such/shell\n", 0o755, 126, "its interpreter was not found"),
        (b"\x7fELF\0\0", 0o755, 126, "Exec format error"),
    ],
)
@pytest.mark.parametrize("name", ["job", "./job"])
def test_a_command_that_cannot_start(tmp_path, name, content, permissions, status, message):
    if content is not None:
        (tmp_path / "job").write_bytes(content)
        (tmp_path / "job").chmod(permissions)
    result = run(*LAUNCHER, name, env={"PATH": tmp_path}, cwd=tmp_path, check=False)
    assert result.returncode == status
    assert result.stderr.startswith("epochalloc: cannot run ")
    assert result.stderr.endswith(f"job': {message}\n")


def test_a_script_with_no_interpreter_line_runs_in_the_shell(tmp_path):
    (tmp_path / "job").write_text('echo "$1"\n')
    (tmp_path / "job").chmod(0o755)
    assert run(*LAUNCHER, tmp_path / "job", "hello").stdout == "hello\n"


def copy_package(folder):
    """Python finds the copy first when `folder` is its working directory."""
    shutil.copytree(Path(epochalloc.__file__).parent, folder / "epochalloc")
    return folder


@pytest.mark.parametrize("name", ["my env", "a:b"])
def test_an_install_path_that_ld_preload_cannot_hold(tmp_path, name):
    options = {"cwd": copy_package(tmp_path / name), "env": {"XDG_CACHE_HOME": tmp_path / "cache"}}
    result = run(*LAUNCHER, sys.executable, "-c", SERVES_MALLOC, **options)
    assert (result.stdout, result.stderr) == ("True\n", "")
    link = Path(run(*COMMAND, "path", **options).stdout.strip())
    assert link.is_relative_to(tmp_path / "cache")
    assert link.resolve().is_relative_to(tmp_path / name)


def test_a_link_is_never_put_where_others_can_write(tmp_path):
    for folder in (tmp_path / "epochalloc", tmp_path / f"epochalloc-links-{os.geteuid()}"):
        folder.mkdir()
        folder.chmod(0o777)
    env = {"XDG_CACHE_HOME": tmp_path, "TMPDIR": tmp_path}
    result = run(*LAUNCHER, "true", cwd=copy_package(tmp_path / "my env"), env=env, check=False)
    assert result.returncode == 125
    assert "LD_PRELOAD cannot hold" in result.stderr
