"""Runs in a process that `doctor` starts: allocates through each hook, and prints what it finds.

usage: python -m epochalloc.cli._probe preloaded|late
"""

import importlib
import importlib.util
import json
import pickle
import sys

import epochalloc
from epochalloc import _native

PYTHON_HOOKS = {"python": _native.OBJECTS, "python_raw": _native.RAW, "python_arena": _native.ARENA}
CYCLE_BYTES = 16 << 20

Finding = tuple[str, str]  # "ok", "off" or "absent", and the evidence or the reason

EVIDENCE = {
    "malloc": "malloc returned a block of epochalloc's",
    "python": "PyMem_Malloc and PyObject_Malloc returned blocks of epochalloc's",
    "python_raw": "PyMem_RawMalloc returned a block of epochalloc's",
    "python_arena": "the arena allocator returned a block of epochalloc's",
}


def probe(preloaded: bool) -> dict[str, Finding]:
    # Preloading has to work alone, so there install() comes last, and only explains.
    if not preloaded:
        epochalloc.install()
    faults = {name: _native.check_python_hook(hook) for name, hook in PYTHON_HOOKS.items()}
    torch = _probe_torch()
    hooks = epochalloc.install()

    findings: dict[str, Finding] = {}
    for name, evidence in EVIDENCE.items():
        reason = getattr(hooks, name).reason or faults.get(name)
        findings[name] = ("off", reason) if reason else ("ok", evidence)
    if not preloaded:
        del findings["malloc"]
    if torch[0] == "off" and hooks.torch.reason and "torch" in sys.modules:
        torch = ("off", hooks.torch.reason)
    return findings | {"torch": torch, "pacer": _probe_pacer(hooks.pacer.reason)}


def _probe_pacer(reason: str | None) -> Finding:
    if reason:
        return "absent" if "EPOCHALLOC_PACER" in reason else "off", reason
    before = epochalloc.stats().collected_bytes
    with epochalloc.epoch():
        cycle: list[object] = [bytearray(CYCLE_BYTES)]
        cycle.append(cycle)
        del cycle
    if epochalloc.stats().collected_bytes - before < CYCLE_BYTES // 2:
        return "off", "a reference cycle outlived its epoch: is the collector disabled?"
    return "ok", "a reference cycle was collected as its epoch ended"


def _probe_torch() -> Finding:
    if importlib.util.find_spec("torch") is None:
        return "absent", "torch is not installed"
    try:
        torch = importlib.import_module("torch")
    except Exception as error:
        return "off", f"import torch failed: {error!r}"
    tensor = pickle.loads(pickle.dumps(torch.zeros(1024)))
    if _native.domain_of(tensor.data_ptr()) != "torch":
        return "off", f"a tensor from pickle.loads is not in the torch domain ({torch.__version__})"
    return "ok", f"a tensor from pickle.loads is in the torch domain (torch {torch.__version__})"


if __name__ == "__main__":
    print(f"\n{json.dumps(probe(sys.argv[1] == 'preloaded'))}")
