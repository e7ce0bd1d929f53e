"""Labels for requests. They hold nothing that a client chooses freely, so they stay few."""

import sys
import weakref
from contextvars import ContextVar
from typing import Any

from epochalloc.integrations._open_epoch import OpenEpoch
from epochalloc.integrations._patching import replaces

_request: ContextVar[tuple[weakref.ref[OpenEpoch], str]] = ContextVar("epochalloc_request")
_METHODS = ("CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE")


def request_label(method: object) -> str:
    return f"http:{method}" if method in _METHODS else "http:(other)"


def with_route(label: str, template: object) -> str:
    """`template` is a route as the application declares it, such as /items/{id}, if it has one."""
    return f"{label} {template}" if isinstance(template, str) and template else label


def rename_for_route(epoch: OpenEpoch, label: str, template: object) -> None:
    """With no template, the epoch keeps the route that it may have been given earlier."""
    if template:
        epoch.rename(with_route(label, template))


def begin_request(label: str) -> OpenEpoch:
    epoch = OpenEpoch()
    epoch.begin(label)
    _request.set((weakref.ref(epoch), label))
    return epoch


def name_route(template: object) -> None:
    """Relabels the running request before its handler runs, as it may be killed in there."""
    if (request := _request.get(None)) and (epoch := request[0]()):
        rename_for_route(epoch, request[1], template)


def name_django_routes() -> None:
    """Django leaves no route in the environ or the scope, so its handler has to report it."""
    handler: Any = getattr(sys.modules.get("django.core.handlers.base"), "BaseHandler", None)
    if resolve_unnamed := getattr(handler, "resolve_request", None):

        @replaces(handler, "resolve_request")
        def resolve_request(*args: Any, **kwargs: Any) -> Any:
            match = resolve_unnamed(*args, **kwargs)
            if isinstance(route := getattr(match, "route", None), str):
                name_route(f"/{route.removeprefix('^').removesuffix('$')}")
            return match
