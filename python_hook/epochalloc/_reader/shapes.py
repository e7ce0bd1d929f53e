"""Makes the package's typed results from JSON, which may come from a damaged file."""

import functools
import math
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal


def conform(value: Any, shape: Any) -> Any:
    """Ignores unknown keys. Raises ValueError, TypeError or KeyError if `value` does not fit."""
    kind, parts = typing.get_origin(shape), typing.get_args(shape)
    if kind is types.UnionType:
        return None if value is None else conform(value, parts[0])
    if kind is tuple:
        return tuple(conform(item, parts[0]) for item in value)
    if kind is Mapping:
        return {str(name): conform(item, parts[1]) for name, item in dict(value).items()}
    if kind is Literal:
        return parts[parts.index(value)]
    if fields := fields_of(shape):
        given = getattr(shape, "_field_defaults", vars(shape))
        return shape(
            **{
                name: conform(value[name], part) if name in value else given[name]
                for name, part in fields.items()
            }
        )
    if not isinstance(value, (int, float) if shape is float else shape):
        raise TypeError(value)
    if shape is not str and not (abs(value) < 2**64 and math.isfinite(value)):
        raise ValueError(value)
    return value


@functools.cache
def fields_of(shape: type) -> dict[str, Any]:
    return typing.get_type_hints(shape, localns={"Mapping": Mapping, "Literal": Literal})
