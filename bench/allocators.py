"""Starts programs under a chosen allocator, and proves that it is the one in use."""

import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from bench import BenchError

ROOT = Path(__file__).resolve().parent.parent
NAMES = ("glibc", "jemalloc", "mimalloc", "mimalloc3", "tcmalloc", "epochalloc")

# Debian 12 has no package of it, so it takes part only when a build is named.
_ONLY_BY_PATH = ("mimalloc3",)
# Each peer's library, and the Debian package that has it.
_PEERS = {
    "jemalloc": ("libjemalloc.so.2", "libjemalloc2"),
    "mimalloc": ("libmimalloc.so.2", "libmimalloc2.0"),
    "tcmalloc": ("libtcmalloc_minimal.so.4", "libtcmalloc-minimal4"),
}
# Inherited settings would change what is measured without showing in the results.
_TUNING_PREFIXES = (
    *("LD_PRELOAD", "PYTHONMALLOC", "GLIBC_TUNABLES", "BENCH_GC_"),
    *("MALLOC_", "MIMALLOC_", "TCMALLOC_", "EPOCHALLOC_"),
)


@dataclass(frozen=True)
class Allocator:
    name: str
    library: str = ""  # what is preloaded: a path, or a name for the loader to find

    def environment(self, settings: Mapping[str, str] | None = None) -> dict[str, str]:
        """The environment of a program that runs on this allocator, from the repository's root."""
        kept = {k: v for k, v in os.environ.items() if not k.startswith(_TUNING_PREFIXES)}
        preload = {"LD_PRELOAD": self.library} if self.library else {}
        return kept | {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "1", **preload, **(settings or {})}

    def fault(self) -> str | None:
        """Why this allocator cannot be measured, or None if it really serves malloc."""
        probe = _python("bench.this_process", env=self.environment())
        if probe.returncode != 0:
            return f"a program fails under {self.library}: {probe.stderr.strip()[-300:]}"
        owner, _, version = probe.stdout.strip().partition("\n")
        if owner == "mimalloc" and self.name.startswith("mimalloc"):
            self._require_mimalloc_version(version)
            return None
        if owner == self.name:
            return None
        if "cannot be preloaded" in probe.stderr:
            hint = f" (Debian's package is {_PEERS[self.name][1]})" if self.name in _PEERS else ""
            return f"{self.library} was not found{hint}"
        return f"with {self.library} preloaded, {owner} serves malloc"

    def _require_mimalloc_version(self, version: str) -> None:
        # The number of digits varies, as in 209 and 30403, but the major version comes first.
        is_3 = version.startswith("3")
        found = f"its mi_version() is {version}"
        if self.name == "mimalloc3" and not is_3:
            raise BenchError(f"{self.library} is not mimalloc 3: {found}")
        if self.name == "mimalloc" and is_3:
            raise BenchError(f"give {self.library} as --library mimalloc3=PATH: {found}")


def _python(*module: str, env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", *module]
    return subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True, check=False)


def _installed_epochalloc() -> str:
    found = _python("epochalloc", "path", env=Allocator("glibc").environment())
    if found.returncode != 0:
        raise BenchError(f"install epochalloc first (pip install .): {found.stderr.strip()}")
    return found.stdout.strip()


def default_names(libraries: Mapping[str, str]) -> list[str]:
    """The allocators that take part unless others are chosen."""
    return [name for name in NAMES if name in libraries or name not in _ONLY_BY_PATH]


def find(name: str, libraries: Mapping[str, str] | None = None) -> Allocator:
    """The allocator `name`, from its entry in `libraries` or else from its usual place."""
    if libraries and name in libraries:
        return Allocator(name, libraries[name])
    if name in _ONLY_BY_PATH:
        raise BenchError(f"{name} needs --library {name}=PATH")
    if name == "epochalloc":
        return Allocator(name, _installed_epochalloc())
    return Allocator(name, _PEERS[name][0] if name in _PEERS else "")


def find_working(
    names: Iterable[str], libraries: Mapping[str, str]
) -> tuple[dict[str, Allocator], dict[str, str]]:
    """Those of `names` that serve malloc when asked to, and the fault of each of the others."""
    working, missing = {}, {}
    for name in dict.fromkeys(names):
        allocator = find(name, libraries)
        if fault := allocator.fault():
            missing[name] = fault
            print(f"{name} is left out: {fault}", file=sys.stderr)
        else:
            working[name] = allocator
    if not working:
        raise BenchError("none of the chosen allocators can be measured")
    return working, missing
