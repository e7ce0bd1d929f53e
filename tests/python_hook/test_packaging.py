"""The package installs and works in a new environment outside the checkout, with no torch."""

import shutil
import sys
import zipfile

import pytest

from tests.python_hook.pymem import FREE_THREADED
from tests.support.processes import ROOT, run

BUILD_SECONDS = 900
ISOLATED = {"PYTHONPATH": None}
WORKER = """
import epochalloc
with epochalloc.epoch("message"):
    message = bytearray(1 << 20)
hooks, stats = epochalloc.install(), epochalloc.stats()
print(hooks.malloc.active, hooks.python_raw.active, hooks.torch.active, stats.epochs_ended)
"""


@pytest.fixture
def repository(tmp_path):
    """A git repository of the working tree as it is now, committed or not."""
    copy = tmp_path / "repository"
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).stdout.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run(*git, *command)
    return copy


def build_environment(repository):
    """The build has the layout of `make`'s, so that ccache, if in use, has the objects already."""
    folder = repository.parent
    return ISOLATED | {
        "TMPDIR": folder,
        "CCACHE_BASEDIR": folder,
        "SKBUILD_BUILD_DIR": "build/wheel/cmake",
    }


def check_installation(requirement, repository):
    venv = repository.with_name("venv")
    run(sys.executable, "-m", "venv", venv)
    env = build_environment(repository)
    run(venv / "bin/pip", "install", requirement, env=env, timeout=BUILD_SECONDS)
    shutil.rmtree(repository)

    options = {"cwd": venv, "env": ISOLATED}
    worker = [venv / "bin/python", "-c", WORKER]
    assert run(*worker, **options).stdout == "False True False 1\n"
    command = venv / "bin/epochalloc"
    assert run(command, "run", "--", *worker, **options).stdout == "True True False 1\n"
    assert run(command, "path", **options).stdout.startswith(str(venv))
    doctor = run(command, "doctor", check=False, **options)
    assert doctor.returncode == FREE_THREADED
    assert "torch is not installed" in doctor.stdout


def test_a_wheel_built_from_the_source_distribution(repository):
    env = build_environment(repository)
    run(sys.executable, "-m", "build", repository, env=env, timeout=BUILD_SECONDS)
    (wheel,) = repository.glob("dist/*.whl")
    assert ("-cp310-abi3-" in wheel.name) != FREE_THREADED
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    wanted = ["lib/libepochalloc.so.1", "lib/libepochalloc_preload.so", "py.typed", "_native.pyi"]
    assert {f"epochalloc/{name}" for name in wanted} <= names
    check_installation(wheel, repository)


def test_pip_install_from_git(repository):
    check_installation(f"git+{repository.as_uri()}", repository)
