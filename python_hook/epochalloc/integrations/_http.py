"""Labels for requests. They hold nothing that a client chooses freely, so they stay few."""

_METHODS = ("CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE")


def request_label(method: object) -> str:
    return f"http:{method}" if method in _METHODS else "http:(other)"


def with_route(label: str, template: object) -> str:
    """`template` is a route as the application declares it, such as /items/{id}, if it has one."""
    return f"{label} {template}" if isinstance(template, str) and template else label
