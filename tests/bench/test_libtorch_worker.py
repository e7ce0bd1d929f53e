"""The C++ worker, built in its own project against the installed package."""

import pytest

from bench import native
from bench.compare.worker_process import WorkerProcess
from bench.workloads import libtorch, tape
from tests.support.child import MIB, resident_bytes
from tests.support.processes import environment, preload_library, run

WIDTH = 64
EMBEDDING_BYTES = 4 * WIDTH


@pytest.fixture(scope="module")
def program():
    return native.build_worker() / "worker"


@pytest.fixture(scope="module")
def queue(tmp_path_factory):
    """A small message, then three that each need over 100 MiB."""
    path = tmp_path_factory.mktemp("libtorch") / "queue"
    large = libtorch.request(list(range(1000)), patches=20_000, value=9)
    tape.record(path, [libtorch.request([1, 2, 3], patches=100, value=7), *[large] * 3])
    return path


@pytest.mark.parametrize("preloaded", [False, True])
def test_gives_its_memory_back_after_each_message(program, queue, preloaded, request):
    env = {"EPOCHALLOC_RETAIN": "0", "EPOCHALLOC_IDLE": "600s", "OMP_NUM_THREADS": "1"}
    env["LD_PRELOAD"] = preload_library() if preloaded else None
    worker = WorkerProcess("worker", [program, queue], environment(env))
    request.addfinalizer(worker.close)
    worker.ask("start")
    assert worker.ask("next")[0] == 6 + 7 + WIDTH
    resident, (live, tensors, _) = resident_bytes(worker.pid), worker.ask("ledger")
    assert live > tensors + MIB > 2 * MIB  # LibTorch's own mallocs, and the model's weights
    for kept in (1, 2, 3):
        assert worker.ask("next")[0] == sum(range(1000)) + 9 + WIDTH
        assert worker.ask("ledger")[1] == tensors + kept * EMBEDDING_BYTES
        assert resident_bytes(worker.pid) < resident + 16 * MIB


@pytest.mark.parametrize("preloaded", [False, True])
def test_meters_and_limits_a_message(program, tmp_path, preloaded):
    small = libtorch.request([1, 2, 3], patches=100, value=7)
    tape.record(queue := tmp_path / "queue", [small, libtorch.request([1], 20_000, 9), small])

    def replies(limit):
        env = {"EPOCHALLOC_MESSAGE_LIMIT": limit, "LD_PRELOAD": preloaded and preload_library()}
        env = {name: value for name, value in env.items() if value}
        result = run(program, queue, input="start\nnext\nnext\nnext\ncosts\n", env=env)
        return [line.split() for line in result.stdout.splitlines()[1:]], result.stderr

    (*answers, costs), _ = replies(None)
    count, median, largest = map(int, costs)
    assert count == 3
    assert 10 * median < largest > 100 * MIB
    (*limited, _), log = replies(largest // 2)
    assert [each[0] for each in limited] == [answers[0][0], "failed", answers[2][0]]
    assert 'failing message "execute"' in log


def test_runs_when_disabled(program, queue):
    result = run(program, queue, input="start\nnext\nledger\n", env={"EPOCHALLOC_DISABLE": "1"})
    _, reply, ledger = result.stdout.splitlines()
    assert (reply.split()[0], ledger) == (str(6 + 7 + WIDTH), "0 0 0")
    assert "EPOCHALLOC_DISABLE" in result.stderr


def test_needs_no_cuda_toolkit(program):
    assert "CUDA" not in (program.parent / "CMakeCache.txt").read_text()
    assert "cuda" not in run("readelf", "--dynamic", program).stdout.replace(str(native.ROOT), "")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "no more messages"),
        (b"\xff" * 8, "implausible"),
        ((100).to_bytes(8, "little") + b"short", "ends inside a message"),
        ((100).to_bytes(8, "little") + b"x" * 100, "zip archive"),
    ],
    ids=["empty", "huge", "cut-off", "foreign"],
)
def test_names_what_is_wrong_with_a_queue(program, tmp_path, content, complaint):
    (tmp_path / "queue").write_bytes(content)
    result = run(program, tmp_path / "queue", input="start\nnext\n", check=False)
    assert result.returncode == 1
    assert complaint in result.stderr
