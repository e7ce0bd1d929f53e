"""Python's frames are read rightly and safely in each version whose layout is listed."""

import json
import sys
from pathlib import Path

import pytest

import epochalloc
from tests.support.conda import conda_prefix
from tests.support.processes import preload_library, run

SCRIPT = Path(__file__).with_name("frame_stress.py")


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"])
def test_frames_are_right_and_reading_them_is_safe(version, tmp_path):
    is_ours = sys.version.startswith(f"{version}.")
    python = sys.executable if is_ours else conda_prefix(f"python={version}") / "bin" / "python"
    # The extension has the stable ABI, so this one installation serves them all.
    (tmp_path / "epochalloc").symlink_to(Path(epochalloc.__file__).parent)
    env = {"LD_PRELOAD": preload_library(), "PYTHONPATH": tmp_path}
    stack = json.loads(run(python, "-Wignore", SCRIPT, "1", env=env).stdout)

    lines = SCRIPT.read_text().splitlines()
    assert [frame["function"] for frame in stack] == ["café_挙_𠀀", "main", "<module>"]
    assert {frame["file"] for frame in stack} == {str(SCRIPT)}
    sources = [lines[frame["line"] - 1].strip() for frame in stack]
    assert sources[0].endswith("# the site")
    assert sources[1:] == ["kept = café_挙_𠀀()", "main(float(sys.argv[1]))"]
