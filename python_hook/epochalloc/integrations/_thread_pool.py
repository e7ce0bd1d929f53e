"""concurrent.futures: a call that is submitted in an epoch has its label, until the epoch ends.

anyio and `asyncio.to_thread` copy the whole context to their threads, and need nothing from us.
`loop.run_in_executor` copies none of it, and still gets only our own variable.
"""

import functools
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from epochalloc import _native
from epochalloc.integrations._patching import Function, function_of, replaces


def patch_executor(module: ModuleType) -> None:
    executor = module.ThreadPoolExecutor
    unmarked = function_of(executor, "submit", takes=2)
    if (variable := _native.marks_variable()) is None:
        return

    @replaces(executor, "submit")
    def submit(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        marks = variable.get(None)
        # A subclass may pickle the call, as InterpreterPoolExecutor does.
        if marks is not None and args and type(self) is executor:
            args = (functools.partial(_call, variable, marks, args[0]), *args[1:])
        return unmarked(self, *args, **kwargs)


def _call(
    variable: ContextVar[object], marks: object, function: Function, /, *args: Any, **kwargs: Any
) -> Any:
    token = variable.set(marks)
    try:
        return function(*args, **kwargs)
    finally:
        variable.reset(token)
