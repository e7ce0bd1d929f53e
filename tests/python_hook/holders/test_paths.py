"""Each kind of leak has the path that a programmer would give it, in each CPython."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests.support.conda import VERSIONS, preloaded_python
from tests.support.processes import LAUNCHER, run

FOLDER = Path(__file__).parent
# A star stands for what differs between versions.
PATHS = {
    "table": "__main__.KEPT[...] -> bytes",
    "small_records": "__main__.KEPT[...]* -> *",
    "attribute": "__main__.KEPT.contents[...].contents -> bytes",
    "instance_dict": "__main__.KEPT.extra[...].contents -> bytes",
    "slot": "__main__.KEPT.größe[...] -> bytes",
    "class_attribute": "__main__.Registry.entries[...] -> bytes",
    "method_cache": "__main__.Registry.total -> lru_cache -> tuple[0] -> Registry.rows -> bytes",
    "closure": '__main__.KEPT -> closure "seen"[...] -> bytes',
    "default_argument": "__main__.KEPT.__defaults__[0][...] -> bytes",
    "linked_list": "__main__.KEPT.following (and so on).contents -> bytes",
    "one_buffer": "__main__.KEPT -> bytearray",
    "stream": "__main__.KEPT.log -> BytesIO*",
    "numbers": "__main__.KEPT[...] -> array",
    "memory_views": "__main__.KEPT[...] -> memoryview -> managedbuffer -> bytes",
    "simple_queue": "__main__.KEPT -> SimpleQueue *-> bytes",
    "generator": '__main__.KEPT -> generator *batches -> local "history"[...] -> bytes',
    "log_buffer": "logging.root.handlers[0].buffer[...].exc_info -> traceback -> frame of *predict"
    ' -> local "batch" -> bytes',
    "thread": 'a thread -> frame of *run -> local "result"[...] -> bytes',
    "thread_local": "__main__.LOCAL.sessions[...] -> bytes",
    "context_variable": 'a thread* -> context variable "trail"[...] -> bytes',
    "task": 'a task -> coroutine *consume -> local "unacknowledged"[...] -> bytes',
    "loop_iterable": "a thread -> frame of loop_iterable -> a loop or call -> list*",
    "weakly_named": 'a thread -> frame of weakly_named -> local "owners"[...].contents -> bytes',
    "frozen": "__main__.KEPT[...].contents -> bytes",
    "garbage": "cyclic garbage (Request -> partial -> Request) -> Request.body -> bytes",
    "frozen_garbage": "cyclic garbage (Request -> partial -> Request) -> Request.body -> bytes",
    "lost_reference": "held by native code -> Box.contents[...] -> bytes",
    "uncounted_pointer": "held by native code -> Box.contents[...] -> bytes",
    "address_in_file": "held by native code -> Box.contents[...] -> bytes",
    "open_files": "__main__.KEPT[...] -> BufferedReader",
    "lost_blocks": "held by native code",
}
TENSOR_PATHS = {
    "tensors": "__main__.KEPT[...] -> Tensor",
    "views": "__main__.KEPT[...] -> Tensor, a view of 1.5 MiB",
    "graph": "__main__.KEPT -> Tensor, with its autograd graph",
    "losses": "__main__.KEPT[...] -> Tensor, with its autograd graph",
    "storages": "__main__.KEPT[...] -> UntypedStorage",
    "arrays_of_tensors": "__main__.KEPT[...].base -> Tensor",
}
ARRAY_PATHS = {
    "arrays": "__main__.KEPT[...] -> ndarray",
    "array_views": "__main__.KEPT[...] -> ndarray, a view of 1.0 MiB",
    "object_array": "__main__.KEPT*",
}


def wrong_paths(found, expected):
    assert found.keys() == expected.keys()
    return {
        name: holder["path"]
        for name, holder in found.items()
        if not re.fullmatch(re.escape(expected[name]).replace(r"\*", ".*"), holder["path"])
    }


@pytest.mark.parametrize("version", VERSIONS)
def test_python_objects(version, tmp_path):
    python, env = preloaded_python(version, tmp_path)
    output = run(python, FOLDER / "leaks.py", env=env).stdout
    found = json.loads(output)
    assert wrong_paths(found, PATHS) == {}
    assert "hunter2" not in output
    # If the small bytearray object is sampled too, it stands for a little over 256 KiB.
    assert 0 <= found["one_buffer"]["live_bytes"] - (25 << 20) <= 257 << 10
    assert "lost_blocks" in [frame["function"] for frame in found["lost_blocks"]["stack"]]


@pytest.mark.parametrize(
    ("launcher", "paths"),
    [(LAUNCHER, TENSOR_PATHS | ARRAY_PATHS), ((), TENSOR_PATHS)],
    ids=["preloaded", "late"],
)
def test_native_storage(launcher, paths):
    found = json.loads(run(*launcher, sys.executable, FOLDER / "tensor_leaks.py").stdout)
    assert wrong_paths(found, paths) == {}
