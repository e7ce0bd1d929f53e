"""gunicorn: puts a middleware round the application of each worker."""

from types import ModuleType
from typing import Any

from epochalloc.integrations import _recycling, asgi, wsgi
from epochalloc.integrations._patching import function_of, or_unmarked, replaces

# Only workers whose protocol is known: others, like uvicorn's, keep no WSGI application in `wsgi`.
_WORKERS: dict[str, tuple[str, str, type]] = {
    "gunicorn.workers.gasgi": ("ASGIWorker", "asgi", asgi.EpochMiddleware),
    "gunicorn.workers.ggevent": ("GeventWorker", "wsgi", wsgi.EpochMiddleware),
    "gunicorn.workers.gthread": ("ThreadWorker", "wsgi", wsgi.EpochMiddleware),
    "gunicorn.workers.sync": ("SyncWorker", "wsgi", wsgi.EpochMiddleware),
}


def patch_worker(module: ModuleType) -> None:
    class_name, attribute, middleware = _WORKERS[module.__name__]
    worker = getattr(module, class_name)
    # This runs after the application is imported, so enable() is in time even from there.
    unmarked = function_of(worker, "run", takes=1)

    @replaces(worker, "run")
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        with or_unmarked("gunicorn"):
            if not isinstance(app := getattr(self, attribute), middleware):
                setattr(self, attribute, middleware(app))
            # This is how max_requests ends a worker.
            _recycling.after_requests(lambda: setattr(self, "alive", False))
        return unmarked(self, *args, **kwargs)
