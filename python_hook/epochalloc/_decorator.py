"""`epoch` as a decorator. The extension imports this on first use."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from epochalloc._native import epoch

Function = Callable[..., Any]
Limit = int | str | None


def decorate(function: Function, label: str | None, limit: Limit) -> Any:
    """Wraps `function` in one of its own kind, so that frameworks still see how to call it."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__, label, limit))
    if not callable(function) or inspect.isclass(function):
        raise TypeError(f"epoch() decorates a function, not {function!r}")
    if label is None:
        label = getattr(function, "__qualname__", type(function).__qualname__)
    return functools.wraps(function)(wrapper_for(function)(function, label, limit))


def wrapper_for(function: Function) -> Callable[[Function, str, Limit], Function]:
    for candidate in (function, type(function).__call__):
        if inspect.iscoroutinefunction(candidate):
            return _wrap_coroutine
        if inspect.isgeneratorfunction(candidate):
            return _wrap_generator
        if inspect.isasyncgenfunction(candidate):
            return _wrap_async_generator
    return _wrap_function


def _wrap_function(function: Function, label: str, limit: Limit) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with epoch(label, limit=limit):
            return function(*args, **kwargs)

    return wrapper


def _wrap_coroutine(function: Function, label: str, limit: Limit) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with epoch(label, limit=limit):
            return await function(*args, **kwargs)

    return wrapper


def _wrap_generator(function: Function, label: str, limit: Limit) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with epoch(label, limit=limit):
            return (yield from function(*args, **kwargs))

    return wrapper


def _wrap_async_generator(function: Function, label: str, limit: Limit) -> Function:
    # What `yield from` would do, if asynchronous generators had it.
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with epoch(label, limit=limit):
            inner = function(*args, **kwargs)
            step = inner.asend(None)
            while True:
                try:
                    # A list, so that no variable holds the item while the consumer has it.
                    item = [await step]
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item.pop()))
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:
                    step = inner.athrow(error)

    return wrapper
