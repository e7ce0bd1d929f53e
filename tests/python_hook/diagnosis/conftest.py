import pytest

from tests.python_hook.diagnosis.running import HOSTILE, running


@pytest.fixture(scope="package")
def hung(tmp_path_factory):
    """A worker that leaked and then hung. Its label, its name and its file's name are hostile."""
    script = tmp_path_factory.mktemp("worker") / "<script>alert(2)<.py"
    script.write_text("kept.append(b'<b>' * size)\n")
    code = f"""
        ctypes.CDLL(None).prctl(15, b"[b]<i>\\x1b\\"hung", 0, 0, 0)
        step = compile(open({str(script)!r}).read(), {str(script)!r}, "exec")
        kept, size = [], 100_000
        for _ in range(300):
            with epochalloc.epoch({HOSTILE!r}):
                exec(step)
    """
    with running(code) as process:
        yield process
