"""Python's frames are read rightly and safely in each version whose layout is listed."""

import json
from pathlib import Path

import pytest

from tests.support.conda import VERSIONS, preloaded_python
from tests.support.processes import run

SCRIPT = Path(__file__).with_name("frame_stress.py")


@pytest.mark.parametrize("version", VERSIONS)
def test_frames_are_right_and_reading_them_is_safe(version, tmp_path):
    python, env = preloaded_python(version, tmp_path)
    stack = json.loads(run(python, "-Wignore", SCRIPT, "1", env=env).stdout)

    lines = SCRIPT.read_text().splitlines()
    assert [frame["function"] for frame in stack] == ["café_挙_𠀀", "main", "<module>"]
    assert {frame["file"] for frame in stack} == {str(SCRIPT)}
    sources = [lines[frame["line"] - 1].strip() for frame in stack]
    assert sources[0].endswith("# the site")
    assert sources[1:] == ["kept = café_挙_𠀀()", "main(float(sys.argv[1]))"]
