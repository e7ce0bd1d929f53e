"""uvicorn: puts the ASGI middleware round the application."""

import asyncio
import sys
from types import ModuleType
from typing import Any

from epochalloc import _native
from epochalloc.integrations import _recycling
from epochalloc.integrations._patching import function_of, or_unmarked, replaces
from epochalloc.integrations.asgi import EpochMiddleware


def patch_server(module: ModuleType) -> None:
    # This runs after the application is imported, so enable() is in time even from there. By then
    # uvicorn has also adapted a WSGI or ASGI 2 application.
    unmarked = function_of(module.Server, "startup", takes=1, is_async=True)
    shut_down = function_of(module.Server, "shutdown", takes=1, is_async=True)

    @replaces(module.Server, "startup")
    async def startup(self: Any, *args: Any, **kwargs: Any) -> Any:
        with or_unmarked("uvicorn"):
            if not isinstance(self.config.loaded_app, EpochMiddleware):
                self.config.loaded_app = EpochMiddleware(self.config.loaded_app)
            if "gunicorn.arbiter" in sys.modules:
                _recycling.after_requests(lambda: _retire(self))
        return await unmarked(self, *args, **kwargs)

    # After a clean shutdown uvicorn raises the signal again, which would look like a kill.
    @replaces(module.Server, "shutdown")
    async def shutdown(self: Any, *args: Any, **kwargs: Any) -> None:
        await shut_down(self, *args, **kwargs)
        if getattr(self, "_captured_signals", None):
            _native.exiting()


def _retire(server: Any) -> None:
    """uvicorn closes idle connections as it exits, and a client may just then be sending on one.

    So it first stops accepting, and lets each connection end with a response or time out.
    """
    for headers in (server.config.encoded_headers, server.server_state.default_headers):
        headers.append((b"connection", b"close"))
    for listener in server.servers:
        listener.close()
    loop = asyncio.get_running_loop()
    deadline = loop.time() + server.config.timeout_keep_alive + 1

    def exit_once_drained() -> None:
        if server.server_state.connections and loop.time() < deadline:
            loop.call_later(0.05, exit_once_drained)
        else:
            server.should_exit = True

    loop.call_later(0.05, exit_once_drained)
