"""ASGI middleware. Under uvicorn and gunicorn the integrations add it by themselves."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from epochalloc.integrations._http import request_label, with_route
from epochalloc.integrations._open_epoch import OpenEpoch
from epochalloc.integrations._routes import declared_route

__all__ = ["EpochMiddleware"]

_Scope = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[Any]]
_Send = Callable[[Any], Awaitable[None]]


class EpochMiddleware:
    """An epoch for each HTTP request, response included, and for each WebSocket message."""

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self.app = app

    def __getattr__(self, name: str) -> Any:
        """Server hooks that reach for the application's attributes still find them."""
        return getattr(object.__getattribute__(self, "app"), name)

    async def __call__(self, scope: _Scope, receive: _Receive, send: _Send) -> None:
        kind = scope.get("type")
        if kind == "http":
            return await self._request(scope, receive, send)
        if kind == "websocket":
            return await self._websocket(scope, receive, send)
        return await self.app(scope, receive, send)

    async def _request(self, scope: _Scope, receive: _Receive, send: _Send) -> None:
        label = request_label(scope.get("method"))
        epoch = OpenEpoch()
        epoch.begin(label)
        try:
            return await self.app(scope, receive, send)
        finally:
            epoch.rename(with_route(label, declared_route(scope)))
            epoch.end()

    async def _websocket(self, scope: _Scope, receive: _Receive, send: _Send) -> None:
        epoch = OpenEpoch()

        # No epoch is open while it waits, because an idle connection is no message.
        async def receive_in_epoch() -> Any:
            epoch.end()
            message = await receive()
            epoch.begin(with_route("http:websocket", declared_route(scope)))
            return message

        try:
            return await self.app(scope, receive_in_epoch, send)
        finally:
            epoch.end()
