"""Installs packages from conda-forge on first use, under build/conda/. It needs no conda."""

import asyncio
import fcntl
import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from tests.support.processes import ROOT, preload_library, run

VERSIONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.15")


def conda_prefix(*specs):
    """The folder of an environment that holds `specs`, such as "ucx=1.19"."""
    prefix = ROOT / "build" / "conda" / re.sub(r"[^\w.]+", "-", " ".join(specs))
    prefix.parent.mkdir(parents=True, exist_ok=True)
    complete = prefix / "complete"
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                asyncio.run(_install(specs, prefix))
            except Exception as error:
                raise RuntimeError(f"cannot install {specs} from conda-forge: {error}") from error
            complete.touch()
    return prefix


def preloaded_python(version, folder):
    """An interpreter of that version, and the environment that puts it on epochalloc."""
    is_ours = sys.version.startswith(f"{version}.")
    python = sys.executable if is_ours else conda_prefix(f"python={version}") / "bin" / "python"
    # The extension has the stable ABI, so this one installation serves them all.
    (folder / "epochalloc").symlink_to(Path(find_spec("epochalloc").origin).parent)
    ours = Path(find_spec("_epochalloc_startup").origin)
    (folder / ours.name).symlink_to(ours)
    # Python reads no .pth file from PYTHONPATH.
    (folder / "sitecustomize.py").write_text("import _epochalloc_startup as s; s.start()")
    return python, {"LD_PRELOAD": preload_library(), "PYTHONPATH": folder}


def with_packages(version, folder, *packages):
    """As `preloaded_python`, and with these from PyPI."""
    python, env = preloaded_python(version, folder)
    target = pypi_folder(python, "-".join([version, *packages]), *packages)
    return python, env | {"PYTHONPATH": f"{folder}:{target}:{ROOT}"}


def pypi_folder(python, name, *requirements):
    """A folder that holds these from PyPI, for that interpreter."""
    target = ROOT / "build" / "conda" / f"packages-{name}"
    if not (target / "complete").exists():
        install = [sys.executable, "-m", "uv", "pip", "install", "--python", python]
        run(*install, "--target", target, *requirements, env={"UV_NATIVE_TLS": 1}, timeout=900)
        (target / "complete").touch()
    return target


async def _install(specs, prefix):
    import rattler  # of py-rattler, in the dev extra

    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=host)
    await rattler.install(records, prefix, show_progress=False)
