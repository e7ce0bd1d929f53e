"""Labels for requests. They hold nothing that a client chooses freely, so they stay few."""

import weakref
from contextvars import ContextVar

from epochalloc.integrations._open_epoch import OpenEpoch

_request: ContextVar[tuple[weakref.ref[OpenEpoch], str]] = ContextVar("epochalloc_request")
_METHODS = ("CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE")


def request_label(method: object) -> str:
    return f"http:{method}" if method in _METHODS else "http:(other)"


def with_route(label: str, template: object) -> str:
    """`template` is a route as the application declares it, such as /items/{id}, if it has one."""
    return f"{label} {template}" if isinstance(template, str) and template else label


def begin_request(label: str) -> OpenEpoch:
    epoch = OpenEpoch()
    epoch.begin(label)
    _request.set((weakref.ref(epoch), label))
    return epoch


def name_route(template: object) -> None:
    """Relabels the running request before its handler runs, as it may be killed in there."""
    if (request := _request.get(None)) and (epoch := request[0]()):
        epoch.rename(with_route(request[1], template))
