import functools
from pathlib import Path

import pytest

from tests.support.processes import ROOT, preload_library, run


@pytest.fixture(scope="session")
def c_program(tmp_path_factory):
    """Builds a C file of this folder, and returns the command that runs it on epochalloc."""
    folder, library = tmp_path_factory.mktemp("hazards"), preload_library()

    @functools.cache
    def build(name):
        source = Path(__file__).with_name(f"{name}.c")
        flags = ["-O1", "-fno-builtin", "-fPIE", "-pie", "-pthread", f"-I{ROOT}/alloc/include"]
        run("cc", *flags, "-rdynamic", source, "-o", folder / name)
        return ("env", f"LD_PRELOAD={library}", str(folder / name))

    return build
