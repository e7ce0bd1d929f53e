"""Where Python's objects do not hold the memory, the answer still leads somewhere."""

import sys

import pytest

from tests.support.processes import Mode, observe, run

NATIVE = r"""
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
static sem_t done;
static void* job(void* unused) {
  volatile char scratch[64 << 10];
  for (unsigned at = 0; at < sizeof scratch; at += 512) scratch[at] = 1;
  sem_post(&done);
  return unused;
}
void start_job(void) {
  pthread_t thread;
  sem_init(&done, 0, 0);
  pthread_create(&thread, 0, job, 0);
  sem_wait(&done);
}
static void* checked_malloc(size_t size) { return memset(malloc(size), 1, size); }
void decode_reply(void) { checked_malloc(300000); }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("native") / "libjobs.so"
    run("cc", "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", path, input=NATIVE)
    return path


def diagnose(setup, message, messages=400, **options):
    code = f"""{setup}
for number in range({messages}):
    with epochalloc.epoch("job"):
        {message}
report(epochalloc.diagnose(holders=True).as_dict())
import os; os._exit(0)
"""
    return observe(code, Mode.PRELOADED, **options)


def test_a_native_leak_has_its_library_and_function_under_the_python_line(library):
    found = diagnose(f"import ctypes; jobs = ctypes.CDLL('{library}')", "jobs.decode_reply()")
    holder = found["holders"][0]
    assert (holder["path"], holder["site"]["line"]) == ("held by native code", 5)
    assert [frame["function"] for frame in holder["stack"][:2]] == [
        "checked_malloc",
        "decode_reply",
    ]
    assert "decode_reply in libjobs.so" in found["advice"]


def test_open_hdf5_files_are_named_as_the_owners_of_their_caches(tmp_path):
    setup = f"""import h5py, random, shutil
with h5py.File("{tmp_path}/0", "w") as out:
    for group in range(200):
        out.create_dataset(f"{{group}}/rows", data=[[group] * 16] * 16, chunks=(2, 16))
FILES = [h5py.File(shutil.copy("{tmp_path}/0", f"{tmp_path}/{{n}}.h5")) for n in range(12)]"""
    found = diagnose(setup, "FILES[number % 12][f'{number // 12}/rows'][0]", 1200)
    holder = found["holders"][0]
    assert any("libhdf5" in frame["file"] for frame in holder["stack"])
    assert holder["owner"] == "__main__.FILES[...]._id -> FileID"
    assert "holds 13 of that library's objects" in found["advice"]


def test_threads_that_are_never_joined_are_counted(library):
    # A fork keeps the background thread from starting for a moment, so the first scan comes late.
    setup = f"import ctypes, os; jobs = ctypes.CDLL('{library}'); os.fork() or os._exit(0)"
    found = diagnose(setup, "jobs.start_job()", 500)
    assert (found["verdict"], found["mappings"][0]["kind"]) == ("outside", "thread stacks")
    counts = {each["name"]: each["count"] for each in found["counts"]}
    assert counts["thread stacks"] == pytest.approx(500, abs=3)
    assert "pthread_detach" in found["advice"]


def test_threads_descriptors_and_tasks_that_grow_with_a_leak_are_counted():
    setup = """import asyncio, os, threading
loop, never = asyncio.new_event_loop(), threading.Event()
class Session:
    def __init__(self):
        self.body, self.file = bytes(300_000), open(os.devnull)
        self.task = loop.create_task(asyncio.sleep(1000))
        threading.Thread(target=never.wait).start()
SESSIONS = []"""
    found = diagnose(setup, "SESSIONS.append(Session())", 300)
    counts = {each["name"]: each["count"] for each in found["counts"]}
    for name in ("threads", "descriptors", "asyncio tasks", "Session objects"):
        assert counts[name] == pytest.approx(300, rel=0.5), name


@pytest.mark.parametrize("is_shared", [False, True], ids=["apart", "beside the application"])
def test_a_package_from_pip_install_target_is_not_the_application(tmp_path, is_shared):
    packages = tmp_path if is_shared else tmp_path / "packages"
    for folder in ("renderer", "renderer-1.0.dist-info"):
        (packages / folder).mkdir(parents=True)
    source = "def render(depth): return render(depth - 1) if depth else bytes(1 << 20)"
    (packages / "renderer" / "__init__.py").write_text(source)
    (tmp_path / "app.py").write_text(
        f"import sys; sys.path.append({str(packages)!r})\nimport epochalloc, renderer\n"
        "kept = [renderer.render(30) for _ in range(40)]\n"
        "print(epochalloc.diagnose().sites[0].file)"
    )
    launcher = sys.executable, "-m", "epochalloc", "run", "--"
    assert run(*launcher, sys.executable, tmp_path / "app.py").stdout == f"{tmp_path}/app.py\n"
