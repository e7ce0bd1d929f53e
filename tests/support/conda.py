"""Installs packages from conda-forge on first use, under build/conda/. It needs no conda."""

import asyncio
import fcntl
import re
import shutil

from tests.support.processes import ROOT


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


async def _install(specs, prefix):
    import rattler  # of py-rattler, in the dev extra

    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=host)
    await rattler.install(records, prefix, show_progress=False)
