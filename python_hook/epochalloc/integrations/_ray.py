"""Ray: an epoch for each task, and for each call of an actor's method."""

import functools
from types import ModuleType
from typing import Any

from epochalloc._decorator import wrapper_for
from epochalloc.integrations._patching import function_of, or_unmarked, replaces


def patch_function_manager(module: ModuleType) -> None:
    # What runs a task is compiled, but it asks this method for the function to call.
    get_info = function_of(module.FunctionActorManager, "get_execution_info", takes=3)

    @replaces(module.FunctionActorManager, "get_execution_info")
    def get_execution_info(*args: Any, **kwargs: Any) -> Any:
        info = get_info(*args, **kwargs)
        with or_unmarked("ray"):
            return _marked(info, args[2] if len(args) > 2 else kwargs["function_descriptor"])
        return info


def _marked(info: Any, descriptor: Any) -> Any:
    if descriptor.function_name.startswith("__ray_"):
        return info
    # An actor's method comes inside a plain function, whatever kind it is itself.
    is_method = bool(descriptor.class_name)
    like = info.function.method if is_method else info.function
    name = f"{descriptor.class_name}.{descriptor.function_name}".lstrip(".")
    wrapper = wrapper_for(like)(info.function, f"ray:{name.rpartition('<locals>.')[2]}", None)
    return info._replace(function=functools.wraps(info.function)(wrapper))
