"""Labels for requests. They hold nothing that a client chooses freely, so they stay few."""

import weakref
from contextvars import ContextVar

from epochalloc.integrations._open_epoch import OpenEpoch
from epochalloc.integrations._patching import fitted

_METHODS = ("CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE")


def with_route(label: str, route: object) -> str:
    """`route` is as the application declares it, such as /items/{id}, if it has one."""
    return fitted(f"{label} {route}") if isinstance(route, str) and route else label


class Request(OpenEpoch):
    """The epoch of a request, which begins when this is made."""

    __slots__ = ("_label", "route")

    def __init__(self, method: object) -> None:
        super().__init__()
        self._label = f"http:{method}" if method in _METHODS else "http:(other)"
        self.route: str | None = None  # the first that a framework has reported
        self.begin(self._label)
        _running.set(weakref.ref(self))

    def name(self, route: object) -> None:
        if route:
            self.rename(with_route(self._label, route))


_running: ContextVar[weakref.ref[Request]] = ContextVar("epochalloc_request")


def report_route(route: str | None) -> None:
    """Relabels the running request before its handler runs, as it may be killed in there.

    Any later report comes from a request that the handler makes to its own application.
    """
    if (reference := _running.get(None)) and (request := reference()) and request.route is None:
        request.route = route
        request.name(route)
