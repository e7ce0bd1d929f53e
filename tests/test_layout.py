"""The source's layers depend on each other in one direction only."""

import ast
import graphlib
import re
from pathlib import Path

from tests.support.processes import ROOT, Mode, observe, preload_library

LAYERS = "base os pages heap compat format sampling record process abi override".split()  # noqa: SIM905
PYTHON = ROOT / "python_hook"


def test_a_layer_includes_only_from_itself_and_from_lower_ones():
    allowed = {name: LAYERS[: index + 1] for index, name in enumerate(LAYERS)}
    allowed["diagnosis"] = ["base", "os", "format", "diagnosis"]
    wrong = [
        f"{file.relative_to(ROOT)} includes from {layer}"
        for file in ROOT.glob("alloc/*/*.[ch]*")
        for layer in re.findall(r'#include "alloc/(\w+)/', file.read_text())
        if layer not in allowed[file.parent.name]
    ]
    assert wrong == []


def test_python_modules_import_each_other_in_no_cycle():
    files = {
        ".".join(path.relative_to(PYTHON).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PYTHON.glob("epochalloc/**/*.py")
    }
    files["_epochalloc_startup"] = PYTHON / "startup" / "_epochalloc_startup.py"

    def imports_of(file):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    module = f"{node.module}.{alias.name}"
                    yield module if module in files or alias.name == "_native" else node.module

    graph = {name: set(imports_of(file)) & files.keys() for name, file in files.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(files) > 40


def test_no_words_of_diagnosis_are_preloaded_and_a_worker_loads_them_only_when_asked():
    preload = Path(preload_library())
    (diagnosis,) = preload.parent.glob("libepochalloc_diagnosis-*.so")
    for words in (b"Live memory grows", b"What to do", b"held by native code", b"fragmentation"):
        assert words in diagnosis.read_bytes()
        assert words not in preload.read_bytes()
    code = """
        def is_loaded():
            return "libepochalloc_diagnosis" in open("/proc/self/maps").read()
        kept = []
        for _ in range(100):
            with epochalloc.epoch():
                kept.append(bytes(MIB))
        before = is_loaded()
        epochalloc.diagnose()
        report([before, is_loaded()])
    """
    assert observe(code, Mode.PRELOADED) == [False, True]
