"""WSGI middleware. Under gunicorn the integrations add it by themselves."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from epochalloc.integrations import _routers
from epochalloc.integrations._http import Request
from epochalloc.integrations._open_epoch import OpenEpoch

__all__ = ["EpochMiddleware"]


class EpochMiddleware:
    """An epoch for each request, which lasts until the server has sent and closed the response."""

    def __init__(self, app: Callable[..., Iterable[bytes]]) -> None:
        self.app = app

    def __getattr__(self, name: str) -> Any:
        """Server hooks that reach for the application's attributes still find them."""
        return getattr(object.__getattribute__(self, "app"), name)

    def __call__(
        self, environ: dict[str, Any], start_response: Callable[..., Any]
    ) -> Iterable[bytes]:
        _routers.follow()
        epoch = Request(environ.get("REQUEST_METHOD"))

        # Flask may have been imported during this request, and so have reported no route.
        def start_routed_response(*args: Any, **kwargs: Any) -> Any:
            rule = getattr(environ.get("werkzeug.request"), "url_rule", None)
            epoch.name(getattr(rule, "rule", None))
            return start_response(*args, **kwargs)

        try:
            body = self.app(environ, start_routed_response)
        except BaseException:
            epoch.end()
            raise
        if _server_must_recognise(body, environ):
            epoch.end()
            return body
        return (_SizedBody if hasattr(body, "__len__") else _Body)(body, epoch)


def _server_must_recognise(body: object, environ: dict[str, Any]) -> bool:
    """Files, which it sends with sendfile, and markers of its own."""
    file_wrapper = environ.get("wsgi.file_wrapper")
    return (
        (isinstance(file_wrapper, type) and isinstance(body, file_wrapper))
        or hasattr(body, "fileno")
        or not hasattr(body, "__iter__")
    )


class _Body:
    def __init__(self, body: Any, epoch: OpenEpoch) -> None:
        self._body = body
        self._epoch = epoch

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_body"), name)

    def __iter__(self) -> Iterator[bytes]:
        chunks: Iterator[bytes] = iter(self._body)
        return chunks

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                self._body.close()
        finally:
            # The body goes first, so that the epoch's end can release its memory.
            self._body = ()
            self._epoch.end()


class _SizedBody(_Body):
    """Servers work out Content-Length for a body that says it has one item."""

    def __len__(self) -> int:
        return len(self._body)
