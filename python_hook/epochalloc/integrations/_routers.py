"""Has Django, Flask, Starlette and FastAPI report a request's route as soon as they choose it."""

import sys
from typing import Any

from epochalloc.integrations._http import report_route
from epochalloc.integrations._patching import replaces
from epochalloc.integrations._routes import declared_route

_module_count = 0


def follow() -> None:
    """Called for each request, because an application may import its framework late."""
    global _module_count
    if _module_count == len(sys.modules):
        return
    _module_count = len(sys.modules)
    if hasattr(signal := _loaded("flask", "request_started"), "receivers"):
        signal.connect(_report_flask_route)
    if hasattr(handler := _loaded("django.core.handlers.base", "BaseHandler"), "resolve_request"):
        _follow_django(handler)
    for route in (_loaded("starlette.routing", "Route"), _loaded("fastapi.routing", "APIRoute")):
        if "handle" in vars(route or object):
            _follow_starlette(route)


def _loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)


def _report_flask_route(_app: object, **_: object) -> None:
    report_route(getattr(sys.modules["flask"].request.url_rule, "rule", None))


def _follow_django(handler: Any) -> None:
    resolve_quietly = handler.resolve_request

    @replaces(handler, "resolve_request")
    def resolve_request(*args: Any, **kwargs: Any) -> Any:
        match = resolve_quietly(*args, **kwargs)
        report_route(_django_route(match))
        return match


def _django_route(match: Any) -> str | None:
    try:
        route, outermost = match.route, match.tried[-1][0].pattern
        # i18n_patterns begins each route with the language that the client chose.
        route = route.removeprefix(getattr(outermost, "language_prefix", ""))
        return f"/{route.removeprefix('^').removesuffix('$')}"
    except Exception:
        # A site may bring its own resolver, and a label is not worth a failed request.
        return None


def _follow_starlette(route: Any) -> None:
    handle_quietly = route.handle

    @replaces(route, "handle")
    async def handle(self: object, scope: Any, *args: Any, **kwargs: Any) -> Any:
        report_route(declared_route(scope))
        return await handle_quietly(self, scope, *args, **kwargs)
