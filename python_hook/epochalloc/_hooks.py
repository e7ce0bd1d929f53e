"""Late installation, and which hooks are active."""

from __future__ import annotations

import os
import sys

import _epochalloc_startup as _startup
from epochalloc import _native
from epochalloc._record import Record


class Hook(Record):
    """One hook's state. True if it is active."""

    active: bool
    reason: str | None
    """Why it is off. Text for people, which may change between releases."""

    def __bool__(self) -> bool:
        return self.active


class Hooks(Record):
    """Which of the process's allocations epochalloc serves."""

    malloc: Hook
    """malloc and operator new."""
    python: Hook
    """Python objects: the PyMem_Malloc and PyObject_Malloc families."""
    python_raw: Hook
    """The PyMem_RawMalloc family."""
    python_arena: Hook
    """Frame stacks, and pymalloc's arenas where pymalloc stays."""
    torch: Hook
    """The storage of CPU tensors."""
    pacer: Hook
    """Whether growth in bytes adds collections of reference cycles."""


def install() -> Hooks:
    """Puts Python's and torch's allocations on epochalloc from here on, wherever that is safe.

    Existing objects stay where they are. If torch is imported later, it is hooked then. Calling
    this again is harmless, and returns the state at that time.
    """
    _startup.note_packages(_native)
    if _native.enabled() and not _native.serves_malloc():
        _watch_exits()
        if _startup.setting() is not False:
            _startup.watch_imports()
    # Objects go before the arena hook: see epochalloc/python.h.
    python = _python_hook(_native.OBJECTS, _users_choice())
    python_raw = _python_hook(_native.RAW, _users_choice())
    python_arena = _python_hook(_native.ARENA, None)
    return Hooks(
        malloc=_hook(_why_not_malloc()),
        python=python,
        python_raw=python_raw,
        python_arena=python_arena,
        torch=_hook(_install_torch_hook()),
        pacer=_hook(_native.start_pacer()),
    )


def _watch_exits() -> None:
    """Forked workers end by os._exit, and without a preload that would look like a kill."""
    exit_now = os._exit

    def _exit(status: int) -> None:
        _native.exiting()
        exit_now(status)

    if isinstance(exit_now, type(len)):
        os._exit = _exit


def _hook(reason: str | None) -> Hook:
    return Hook(active=reason is None, reason=reason)


def _python_hook(hook: int, objection: str | None) -> Hook:
    if objection is None or not _native.enabled():
        return _hook(_native.install_python_hook(hook))
    return _hook(objection if _native.check_python_hook(hook) else None)


def _users_choice() -> str | None:
    if sys.flags.dev_mode:
        return "development mode (-X dev) uses CPython's debug allocator"
    if not sys.flags.ignore_environment and (name := os.environ.get("PYTHONMALLOC")):
        return f"PYTHONMALLOC={name!a} chooses CPython's allocator"
    return None


def _why_not_malloc() -> str | None:
    if not _native.enabled():
        return "EPOCHALLOC_DISABLE is set"
    if _native.serves_malloc():
        return None
    return "epochalloc is not preloaded, or another allocator is preloaded before it"


def _install_torch_hook() -> str | None:
    reason = _native.install_torch_hook()
    if reason is None or not _native.enabled():
        return reason
    if _TorchWatcher not in sys.meta_path:
        sys.meta_path.insert(0, _TorchWatcher)
    return (
        reason if "torch" in sys.modules else "torch is not imported yet; it is hooked when it is"
    )


class _TorchWatcher:
    """Finds no module, but hooks torch in mid-import, between its libraries and its first tensor.

    It stays in sys.meta_path, because removing it would make an import in progress skip a finder.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.startswith("torch."):
            _native.install_torch_hook()
