"""epoch() and epochs(). Marking epochs installs no hook, so these run in pytest's own process."""

import asyncio
import contextlib
import functools
import gc
import inspect
import sys
import threading
import weakref

import pytest

import epochalloc
from epochalloc import _native, epoch, epochs


class Message:
    pass


@pytest.fixture
def ended():
    """Counts the epochs that have ended since the test began."""
    start = epochalloc.stats().epochs_ended
    return lambda: epochalloc.stats().epochs_ended - start


@pytest.mark.parametrize("label", [None, "", "execute", "é" * 500, "nul\0", "lone \udc80"])
def test_a_block_is_one_epoch(ended, label):
    with epoch(label):
        assert ended() == 0
    with epoch(label=label):
        assert ended() == 1
    assert ended() == 2


def test_an_exception_ends_the_epoch_and_passes_through(ended):
    with pytest.raises(KeyError), epoch():
        raise KeyError
    assert ended() == 1


def test_unbalanced_and_out_of_order_ends_are_harmless(ended):
    first, second = epoch(), epoch()
    first.__exit__(None, None, None)
    first.__enter__()
    second.__enter__()
    for closing in (first, first, second, second):
        closing.__exit__(None, None, None)
    assert ended() == 2


def test_epochs_leave_reference_counts_alone():
    def counts():
        gc.collect()  # a free-threaded build adds up its threads' references to a type only here
        return [sys.getrefcount(None), sys.getrefcount(epochalloc.Epoch)]

    before = counts()
    for _ in range(2000):
        with (marked := epoch()):
            _native.rename_epoch(marked, "renamed")
    assert counts() == pytest.approx(before, abs=500)


def test_an_exit_stack_takes_an_epoch(ended):
    with contextlib.ExitStack() as stack:
        stack.enter_context(epoch())
        assert ended() == 0
    assert ended() == 1


def test_an_abandoned_epoch_ends(ended):
    epoch().__enter__()
    assert ended() == 1


def test_one_object_may_be_nested_and_shared_between_threads(ended):
    shared = epoch("shared")

    def work():
        for _ in range(2000):
            with shared, shared:
                pass

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert ended() == 16_000


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: epoch(3), "must be a str, not <class 'int'>"),
        (lambda: epoch(b"x"), "must be a str, not <class 'bytes'>"),
        (lambda: epoch("a", "b"), "takes an optional 'label'"),
        (lambda: epoch(name="a"), "takes an optional 'label'"),
        (lambda: epoch()(print, print), "one function"),
        (lambda: epoch()(function=print), "one function"),
        (lambda: epoch()(3), "decorates a function, not 3"),
        (lambda: epoch(Message), "decorates a function"),
        (lambda: epochs(3), "not iterable"),
        (lambda: epochs([], print), "must be a str"),
        (epochalloc.Epoch, "cannot create"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(TypeError, match=message):
        misuse()


@pytest.mark.parametrize("decorator", [epoch, epoch(), epoch("label")])
def test_each_call_of_a_decorated_function_is_an_epoch(ended, decorator):
    @decorator
    def total(n, *, base=0):
        """Sums."""
        return n + total(n - 1, base=base) if n else base

    assert total(3, base=10) == 16
    assert ended() == 4
    assert (total.__name__, total.__doc__) == ("total", "Sums.")
    assert str(inspect.signature(total)) == "(n, *, base=0)"


def test_methods_and_other_callables_are_decorated(ended):
    class Worker:
        @epoch
        def method(self):
            return self

        @epoch("static")
        @staticmethod
        def static(n):
            return n

        @epoch("class")
        @classmethod
        def of_class(cls):
            return cls

        async def __call__(self):
            return ended()

    worker = Worker()
    assert (worker.method(), worker.static(1), worker.of_class()) == (worker, 1, Worker)
    assert epoch(functools.partial(pow, 2))(3) == 8
    assert asyncio.run(epoch(worker)()) == 4
    assert ended() == 5


def test_a_coroutines_epoch_lasts_until_it_finishes_or_is_cancelled(ended):
    @epoch("request")
    async def handle(event):
        await event.wait()
        return "done"

    async def main():
        event = asyncio.Event()
        first, second = (asyncio.create_task(handle(event)) for _ in range(2))
        await asyncio.sleep(0)
        assert ended() == 0
        first.cancel()
        await asyncio.wait([first])
        assert ended() == 1
        event.set()
        return await second

    assert inspect.iscoroutinefunction(handle)
    assert asyncio.run(main()) == "done"
    assert ended() == 2


def test_a_generators_epoch_spans_its_whole_run(ended):
    @epoch
    def echo():
        return (yield (yield 1))

    assert inspect.isgeneratorfunction(echo)
    stream = echo()
    assert (next(stream), stream.send(2), ended()) == (1, 2, 0)
    with pytest.raises(StopIteration, match="3"):
        stream.send(3)
    assert ended() == 1


def test_an_async_generator_keeps_its_protocol(ended):
    closed = []

    @epoch
    async def echo():
        try:
            yield (yield Message())
        except KeyError:
            yield "caught"
        finally:
            closed.append(ended())

    async def main():
        stream = echo()
        item = weakref.ref(await anext(stream))
        assert item() is None
        assert await stream.asend(2) == 2
        assert await stream.athrow(KeyError()) == "caught"
        await stream.aclose()
        assert len([item async for item in echo()]) == 2

    assert inspect.isasyncgenfunction(echo)
    asyncio.run(main())
    assert (closed, ended()) == ([0, 1], 2)


def test_epochs_covers_the_fetch_and_the_loop_body(ended):
    source = (ended() for _ in range(3))
    assert [(fetched, ended()) for fetched in epochs(source, "item")] == [(0, 0), (1, 1), (2, 2)]
    assert ended() == 4  # the fetch that found the end had one too


def test_epochs_ends_on_break_and_on_a_failed_fetch(ended):
    for _ in epochs(range(9)):
        break
    assert ended() == 1
    with pytest.raises(ZeroDivisionError):
        list(epochs(1 / n for n in [0]))
    assert ended() == 2


def test_epochs_keeps_no_reference_to_an_item():
    items = epochs(iter(Message, None))
    item = weakref.ref(next(items))
    assert item() is None


def test_epochs_over_an_async_source(ended):
    async def source():
        for _ in range(3):
            yield Message()

    async def main():
        async with contextlib.aclosing(epochs(source())) as items:
            item = weakref.ref(await anext(items))
            assert item() is None
        assert ended() == 1
        return [ended() async for _ in epochs(source())]

    assert asyncio.run(main()) == [1, 2, 3]


def test_epochs_over_a_source_that_takes_either_loop(ended):
    class Both:
        def __iter__(self):
            yield "sync"

        async def __aiter__(self):
            yield "async"

    async def main():
        return [item async for item in epochs(Both())]

    assert (list(epochs(Both())), asyncio.run(main())) == (["sync"], ["async"])
    assert ended() == 4
