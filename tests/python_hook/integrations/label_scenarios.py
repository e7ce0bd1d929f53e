"""What test_labels.py runs in a process of its own. Only `samples` needs more than the library."""

import asyncio
import contextvars
import ctypes
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import epochalloc
from epochalloc import epoch
from epochalloc._native import open_label
from tests.support.child import MIB, report

REQUESTS = 40  # more than a thread has slots for


def overlap():
    async def child():
        return open_label()

    async def request(name):
        # Other variables deepen the trie that the label is looked up in.
        for _ in range(10 * int(name)):
            contextvars.ContextVar("other").set(None)
        with epoch(name):
            await asyncio.sleep(0)
            found = {open_label(), await asyncio.create_task(child())}
            with epoch("inner"), epoch():
                await asyncio.sleep(0)
                assert open_label() == "inner"
            found |= {open_label(), await asyncio.to_thread(open_label)}
            found.add(await asyncio.get_running_loop().run_in_executor(None, open_label))
        assert (found, open_label()) == ({name}, None), (name, found)

    async def bystander():
        await asyncio.sleep(0)
        assert open_label() is None

    async def main():
        await asyncio.gather(*(request(str(n)) for n in range(REQUESTS)), bystander())

    asyncio.run(main())


def outliving():
    """Work loses the label once its epoch has ended, and an idle thread of a pool has none."""
    gate, other = threading.Event(), contextvars.ContextVar("other", default="unset")
    with ThreadPoolExecutor(1) as pool:
        with epoch("request"):
            other.set("set")
            assert pool.submit(lambda fn: (fn(), other.get()), fn=open_label).result() == (
                "request",
                "unset",
            )
            late = pool.submit(lambda: gate.wait() and open_label())
        gate.set()
        assert (late.result(), pool.submit(open_label).result()) == (None, None)


def older_context():
    """Outside an event loop an epoch has the whole thread, as asyncio.Runner's callers need."""
    context = contextvars.copy_context()
    with epoch("job"):
        assert context.run(open_label) == "job"


def interleaved():
    with epoch("outer"):
        pairs = zip(*(epochalloc.epochs(range(100), name) for name in "ab"), strict=True)
        assert {open_label() for _ in pairs} == {"b"}
        del pairs
        assert open_label() == "outer"
    with epoch("next"):
        (marks,) = contextvars.copy_context().values()
        assert len(marks) == 1


def native():
    class Handle(ctypes.Structure):
        _fields_ = (("opaque", ctypes.c_uint64 * 2),)

    library = ctypes.CDLL("libepochalloc.so.1")
    library.epochalloc_epoch_begin.restype = Handle
    with epoch("python"):
        handle = library.epochalloc_epoch_begin(library.epochalloc_label_of(b"native", 6))
        assert open_label() == "native"
        with epoch("callback"):
            assert open_label() == "callback"
        library.epochalloc_epoch_end(ctypes.byref(handle))
        assert open_label() == "python"


def overwritten():
    with epoch("first"):
        (variable,) = contextvars.copy_context()
    for value in (None, 7, "text", (), (1, 2), [None] * 100):
        variable.set(value)
        assert open_label() is None
        with epoch("next"):
            assert open_label() == "next"


def samples():
    """MiB that are left under each label by FastAPI's endpoints, called all at once."""
    import fastapi

    from epochalloc.integrations.asgi import EpochMiddleware

    app, kept, malloc = fastapi.FastAPI(), [], ctypes.CDLL(None).malloc

    @app.get("/awaits")
    async def awaits():
        await asyncio.sleep(0)
        kept.append(bytearray(4 * MIB))

    @app.get("/plain")
    def plain():
        malloc(8 * MIB)  # without the GIL

    @app.get("/executor")
    async def executor():
        kept.append(await asyncio.get_running_loop().run_in_executor(None, bytearray, 12 * MIB))

    @app.get("/innocent")
    async def innocent():
        await asyncio.sleep(0.01)

    async def send(message):
        assert message.get("status", 200) == 200

    async def main():
        scope = {"type": "http", "method": "GET", "headers": [], "query_string": b""}
        paths = ["/awaits", "/plain", "/executor", "/innocent"] * 10
        await asyncio.gather(
            *(EpochMiddleware(app)(scope | {"path": p}, None, send) for p in paths)
        )

    asyncio.run(main())
    left = {}
    for group in epochalloc.diagnose().survivors:
        left[group.label] = left.get(group.label, 0) + group.live_bytes / MIB
    report(left)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        contextvars.Context().run(globals()[name])
