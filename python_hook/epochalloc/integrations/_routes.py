"""The route that Starlette or FastAPI chose for a request, with the prefixes that lead to it.

It is made of what the application declared, and never of the path that the client sent.
"""

from collections.abc import Iterable, Mapping
from typing import Any

_BELOW_A_MOUNT = "/{path}"


def declared_route(scope: Mapping[str, Any]) -> str | None:
    """Such as /tenants/{tenant}/items/{id}. None if no route has matched."""
    try:
        template = _innermost(scope)
        if "app_root_path" not in scope:
            return template
        # Each mount has moved what it matched to the end of root_path.
        mounted = scope["root_path"].removeprefix(scope["app_root_path"])
        mounts = _mounts(scope["router"].routes, mounted.split("/")[1:])
        return (mounts or "") + (template or _BELOW_A_MOUNT)
    except Exception:
        # Middleware may put anything in a scope, and a label is not worth a failed request.
        return None


def whole_route(scope: Mapping[str, Any], reported: str | None) -> str | None:
    """As declared_route, but below a mount it has the route that Django or Flask reported."""
    declared = declared_route(scope)
    if declared and reported and reported != declared and declared.endswith(_BELOW_A_MOUNT):
        return declared.removesuffix(_BELOW_A_MOUNT) + reported
    return declared


def _innermost(scope: Mapping[str, Any]) -> str | None:
    route = scope.get("route")
    # From FastAPI 0.137, a route does not know the prefix under which it was included.
    if included := scope.get("fastapi", {}).get("effective_route_context"):
        prefixed = getattr(included, "starlette_route", None)
        if route is None or route is included.original_route or route is prefixed:
            route = prefixed or included
    return None if hasattr(route, "routes") else getattr(route, "path_format", None)


def _mounts(routes: Iterable[Any], segments: list[str]) -> str | None:
    """The prefixes of the mounts that matched `segments`, which the scope does not keep."""
    for route in routes:
        if router := getattr(route, "original_router", None):
            prefix, inner, is_mount = route.include_context.prefix, router.routes, False
        elif hasattr(route, "routes"):
            prefix, inner = getattr(route, "path_format", ""), route.routes
            is_mount = bool(prefix)  # and not a Host
            prefix = prefix.removesuffix(_BELOW_A_MOUNT)
        else:
            continue
        parts = prefix.split("/")[1:]
        if len(parts) > len(segments) or not all(map(_fits, parts, segments)):
            continue
        below = (
            _mounts(inner, segments[len(parts) :]) if segments[len(parts) :] or not is_mount else ""
        )
        if below is not None or is_mount:
            return f"{prefix}{below or ''}"
    return None


def _fits(declared: str, segment: str) -> bool:
    return declared == segment or "{" in declared
