"""One epoch for each item of an iterable."""

from __future__ import annotations

from epochalloc._native import Epoch, epoch

TYPE_CHECKING = False
if not TYPE_CHECKING:

    def overload(function: object) -> object:
        return function


if TYPE_CHECKING:
    from collections.abc import (
        AsyncGenerator,
        AsyncIterable,
        AsyncIterator,
        Generator,
        Iterable,
        Iterator,
    )
    from typing import Any, Protocol, TypeVar, overload

    Limit = int | str | None
    T = TypeVar("T")
    T_co = TypeVar("T_co", covariant=True)

    class EitherIterable(Iterable[T_co], AsyncIterable[T_co], Protocol[T_co]): ...


@overload
def epochs(  # type: ignore[overload-overlap]
    source: EitherIterable[T], label: str | None = None, *, limit: Limit = None
) -> EitherIterable[T]: ...
@overload
def epochs(
    source: Iterable[T], label: str | None = None, *, limit: Limit = None
) -> Generator[T, None, None]: ...
@overload
def epochs(
    source: AsyncIterable[T], label: str | None = None, *, limit: Limit = None
) -> AsyncGenerator[T, None]: ...
def epochs(source: Any, label: str | None = None, *, limit: Limit = None) -> object:
    """Iterates over `source`, with `for` or `async for`, in one epoch per item.

    An epoch begins before its item is fetched, and ends when the loop asks for the next or stops.
    No reference to an item is kept here. `limit` is as for `epoch`.
    """
    if label is not None and not isinstance(label, str):
        raise TypeError(f"an epoch's label must be a str, not {type(label)!r}")
    if not hasattr(source, "__aiter__"):
        return _iterate(iter(source), epoch(label, limit=limit))
    if not hasattr(source, "__iter__"):
        return _iterate_async(aiter(source), epoch(label, limit=limit))
    return _EitherWay(source, label, limit)


def _iterate(items: Iterator[T], each: Epoch) -> Generator[T, None, None]:
    while True:
        with each:
            try:
                yield next(items)
            except StopIteration:
                return


async def _iterate_async(items: AsyncIterator[T], each: Epoch) -> AsyncGenerator[T, None]:
    while True:
        with each:
            try:
                yield await anext(items)
            except StopAsyncIteration:
                return


class _EitherWay:
    """For a source that takes both kinds of loop."""

    def __init__(self, source: EitherIterable[object], label: str | None, limit: Limit) -> None:
        self._source = source
        self._label = label
        self._limit = limit

    def __iter__(self) -> Iterator[object]:
        return _iterate(iter(self._source), epoch(self._label, limit=self._limit))

    def __aiter__(self) -> AsyncIterator[object]:
        return _iterate_async(aiter(self._source), epoch(self._label, limit=self._limit))
