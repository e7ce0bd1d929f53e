"""How a framework is patched, and what happens when it does not fit."""

import binascii
import contextlib
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeVar

from epochalloc import _native
from epochalloc._decorator import wrapper_for

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

_LONGEST_LABEL_BYTES = 63

_warned: set[str] = set()
_wrappers: list[Function] = []


def apply(integration: str, function: str, module: ModuleType) -> None:
    """Runs one entry of the start-up module's table."""
    if _native.enabled():
        with or_unmarked(module.__name__.partition(".")[0]):
            getattr(importlib.import_module(f"{__package__}.{integration}"), function)(module)


@contextlib.contextmanager
def or_unmarked(package: str) -> Iterator[None]:
    """Turns a failure to patch `package` into one warning. Patches check first and change last."""
    try:
        yield
    except Exception as error:
        if package in _warned:
            return
        _warned.add(package)
        version = getattr(sys.modules.get(package), "__version__", "(unknown version)")
        # Not warnings.warn, which -W error would turn into the host's exception.
        with contextlib.suppress(Exception):
            sys.stderr.write(
                f"epochalloc: {package} {version} does not fit its integration ({error!a}), "
                "so its messages go unmarked. Memory is still released.\n"
            )


def function_of(owner: object, name: str, *, takes: int, is_async: bool = False) -> Function:
    """`owner.name`, if it is a function of the right kind that takes `takes` arguments or more."""
    function: Function = getattr(owner, name)
    if (
        not inspect.isfunction(inspect.unwrap(function))
        or isinstance(inspect.getattr_static(owner, name), staticmethod | classmethod)
        or inspect.iscoroutinefunction(function) != is_async
        or inspect.isgeneratorfunction(function)
        or inspect.isasyncgenfunction(function)
    ):
        raise TypeError(f"{name} is not the kind of function that it was")
    try:
        inspect.signature(function).bind_partial(*[None] * takes)
    except TypeError:
        raise TypeError(f"{name} takes other arguments than it did") from None
    return function


def replaces(owner: object, name: str) -> Callable[[F], F]:
    """A decorator that puts a wrapper in the place of `owner.name`, once."""

    def replace(wrapper: F) -> F:
        original = getattr(owner, name)
        # Another tool's import hook may run ours twice for one module.
        if original not in _wrappers:
            _wrappers.append(functools.update_wrapper(wrapper, original))
            setattr(owner, name, wrapper)
        return wrapper

    return replace


def mark_methods(owner: type, labels: dict[str, str], *, is_async: bool = False) -> None:
    """Makes each call of the named methods an epoch, if all of them are as expected."""
    methods = {name: function_of(owner, name, takes=1, is_async=is_async) for name in labels}
    for name, method in methods.items():
        replaces(owner, name)(wrapper_for(method)(method, labels[name], None))


def fitted(label: str) -> str:
    """The core would cut off a long label's end, which is often all that tells two routes apart."""
    text = label.encode(errors="backslashreplace")
    if len(text) <= _LONGEST_LABEL_BYTES:
        return label
    head, tail = (part.decode(errors="ignore") for part in (text[:25], text[-30:]))
    return f"{head}..{binascii.crc_hqx(text, 0):04x}..{tail}"


def mark_calls(owner: object, name: str, label_of: Callable[[tuple[Any, ...]], str | None]) -> None:
    """Makes each call an epoch, unless `label_of` its positional arguments is None."""
    original = getattr(owner, name)

    @replaces(owner, name)
    def marked(*args: Any, **kwargs: Any) -> Any:
        label = label_of(args)
        if label is None:
            return original(*args, **kwargs)
        with _native.epoch(fitted(label)):
            return original(*args, **kwargs)
