"""ASGI middleware. Under uvicorn and gunicorn the integrations add it by themselves."""

import time
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from epochalloc.integrations import _routers
from epochalloc.integrations._http import Request, with_route
from epochalloc.integrations._open_epoch import OpenEpoch
from epochalloc.integrations._routes import declared_route, whole_route

__all__ = ["EpochMiddleware"]

_Scope = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[Any]]
_Send = Callable[[Any], Awaitable[None]]

# A response that goes on for longer is a stream of messages, as server-sent events are at once.
_LONGEST_RESPONSE_SECONDS = 1.0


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
        _routers.follow()
        epoch = Request(scope.get("method"))
        stream_from = 0.0

        async def send_in_epoch(message: Any) -> None:
            nonlocal stream_from
            if message.get("type") == "http.response.start":
                delay = 0 if _is_event_stream(message) else _LONGEST_RESPONSE_SECONDS
                stream_from = time.monotonic() + delay
            await send(message)
            if message.get("more_body") and time.monotonic() >= stream_from:
                epoch.name(whole_route(scope, epoch.route))
                epoch.turn_over()

        try:
            return await self.app(scope, receive, send_in_epoch)
        finally:
            epoch.name(whole_route(scope, epoch.route))
            epoch.end()

    async def _websocket(self, scope: _Scope, receive: _Receive, send: _Send) -> None:
        epoch = OpenEpoch()
        has_replied = False

        # No epoch is open while it waits, because an idle connection is no message.
        async def receive_in_epoch() -> Any:
            nonlocal has_replied
            epoch.end()
            message = await receive()
            has_replied = False
            epoch.begin(with_route("http:websocket", declared_route(scope)))
            return message

        # The first message that is sent is the reply, and each further one ends an epoch.
        async def send_in_epoch(message: Any) -> None:
            nonlocal has_replied
            await send(message)
            if message.get("type") == "websocket.send":
                if has_replied:
                    epoch.turn_over()
                has_replied = True

        try:
            return await self.app(scope, receive_in_epoch, send_in_epoch)
        finally:
            epoch.end()


def _is_event_stream(start: Any) -> bool:
    headers = start.get("headers")
    # Any other iterable might be used up by looking.
    return isinstance(headers, list | tuple) and any(
        name.lower() == b"content-type" and value.startswith(b"text/event-stream")
        for name, value in headers
    )
