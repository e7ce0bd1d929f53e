"""usage: python checked_main.py PROOF MODULE [ARGUMENT ...]

Runs MODULE as `python -m` would, and writes to the file PROOF which allocators epochalloc served
before and after. It imports nothing of epochalloc's, so that only preloading can have set a hook.
"""

import ctypes
import json
import os
import runpy
import sys

PYTHON_HOOKS = ("objects", "raw", "arena")  # in the order of epochalloc_python_hook


def served():
    process = ctypes.PyDLL(None)
    if not hasattr(process, "epochalloc_serves_malloc"):
        return []
    hooks = [
        name for i, name in enumerate(PYTHON_HOOKS) if process.epochalloc_python_active(i, None)
    ]
    return ["malloc", *hooks] if process.epochalloc_serves_malloc() else hooks


def main():
    proof, module = sys.argv[1:3]
    del sys.argv[1:3]
    del sys.path[0]  # this folder
    pid = os.getpid()
    before = served()
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    finally:
        if os.getpid() == pid:
            with open(proof, "w") as file:
                json.dump([before, served()], file)


if __name__ == "__main__":
    main()
