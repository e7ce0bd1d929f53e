"""Starts the pacer, and has epochalloc.integrations patch each framework as it is imported.

Every preloaded interpreter runs this as it starts, by way of epochalloc.pth, and from 3.15 every
interpreter, by way of epochalloc.start. So it stands outside the package, and imports only what
`site` has already loaded.
"""

import os
import sys
from _thread import get_ident as get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

SETTING = "EPOCHALLOC_INTEGRATIONS"
_PACKAGE = "epochalloc"
_POPEN = "multiprocessing.popen_fork"

# A framework's module, and the module and function in epochalloc.integrations that patch it.
_PATCHES = {
    "celery.concurrency.prefork": ("_celery", "patch_prefork_pool"),
    "celery.concurrency.solo": ("_celery", "patch_in_process_pool"),
    "celery.concurrency.thread": ("_celery", "patch_in_process_pool"),
    "gunicorn.arbiter": ("_prefork", "patch_gunicorn"),
    "gunicorn.workers.gasgi": ("_gunicorn", "patch_worker"),
    "gunicorn.workers.ggevent": ("_gunicorn", "patch_worker"),
    "gunicorn.workers.gthread": ("_gunicorn", "patch_worker"),
    "gunicorn.workers.sync": ("_gunicorn", "patch_worker"),
    "ray._private.function_manager": ("_ray", "patch_function_manager"),
    "ray._private.services": ("_ray_node", "patch_services"),
    "torch.utils.data._utils": ("_dataloader", "patch_fetchers"),
    "torch.utils.data.dataloader": ("_prefork", "patch_dataloader"),
    "uvicorn.server": ("_uvicorn", "patch_server"),
    "vllm.platforms.cpu": ("_vllm_workers", "patch_cpu_platform"),
}
# These wait for the package to be imported, without which there is no label to pass on.
_LABEL_PATCHES = {"concurrent.futures.thread": ("_thread_pool", "patch_executor")}
# These wait for vLLM to load the plugin, so that VLLM_PLUGINS has its say.
_VLLM_PATCHES = {
    "vllm.v1.engine.core": ("_vllm", "patch_engine"),
    "vllm.v1.executor.multiproc_executor": ("_vllm", "patch_worker"),
    "vllm.v1.executor.ray_executor_v2": ("_vllm_workers", "patch_ray_executor"),
}
# Likewise SGLANG_PLUGINS.
_SGLANG_PATCHES = {
    "sglang.srt.managers.detokenizer_manager": ("_sglang", "patch_detokenizer"),
    "sglang.srt.managers.scheduler": ("_sglang", "patch_scheduler"),
    "sglang.srt.managers.tokenizer_manager": ("_sglang", "patch_tokenizer"),
}

_watched: "dict[str, tuple[str, str]]" = {}
_being_found: "set[str]" = set()  # the import lock guards it
_noted_path: "list[str]" = []
_native: "Any" = None
threads_forking_workers: "set[int]" = set()


def setting() -> "bool | None":
    """None for the default. The library reads the same words, and reports any other."""
    word = os.environ.get(SETTING, "").strip().lower()
    if word in ("1", "true", "yes", "on"):
        return True
    return False if word in ("0", "false", "no", "off") else None


def start() -> None:
    wanted = setting()
    if wanted:
        _plug_in("integrations").enable()
    elif "libepochalloc" in os.environ.get("LD_PRELOAD", ""):
        _start_pacer()
        if wanted is None:
            watch()


def _start_pacer() -> None:
    """Loads the extension alone, because the package would cost every process some milliseconds."""
    import _imp
    from _frozen_importlib_external import PathFinder

    package = PathFinder.find_spec(_PACKAGE)
    folders = package and package.submodule_search_locations
    if spec := folders and PathFinder.find_spec(f"{_PACKAGE}._native", folders):
        try:
            note_packages(native := _imp.create_dynamic(spec))
            native.start_pacer()
        except (ImportError, AttributeError) as error:  # another release is first on the path
            _warn(f"the pacer is off: {error}")


def note_packages(native: "Any") -> None:
    """Tells the sampler of the packages that `pip install --target` has put elsewhere."""
    global _native
    _native = native
    new_entries = [entry for entry in sys.path if entry not in _noted_path]
    _noted_path[:] = sys.path
    for entry in new_entries:
        try:
            folder = os.path.abspath(entry)
            is_usual = "-packages" in folder or "/python3." in folder
            names = [] if is_usual else os.listdir(folder)
            script_folder = os.path.dirname(os.path.abspath(sys.argv[0])) if sys.argv else ""
            is_shared = folder in (os.getcwd(), script_folder)
        except (OSError, TypeError, ValueError):
            continue
        installed = {
            name.partition("-")[0].lower() for name in names if name.endswith(".dist-info")
        }
        # Where the application lies among its packages, only their names tell them apart.
        for name in names if installed else ():
            if not name.endswith(("-info", ".libs")) and (
                name.lower() in installed or not is_shared
            ):
                is_folder = "." not in name
                native.add_package(os.fsencode(f"{folder}/{name}{'/' * is_folder}"))


def _forget_terminated_children(popen_fork: "ModuleType") -> None:
    """A Pool ends its workers with SIGTERM, so their snapshots are not those of deaths."""
    terminate_only = popen_fork.Popen.terminate

    def terminate(self: "Any") -> None:
        # One that has been killed already keeps its snapshot.
        snapshot = self.poll() is None and _native and _native.left_by_sigterm(self.pid)
        terminate_only(self)
        try:
            if snapshot:
                os.unlink(snapshot)
        except OSError:
            pass

    popen_fork.Popen.terminate = terminate


def _plug_in(name: str) -> "Any":
    """The package imports this module, and this module knows the package's only by their names."""
    __import__(f"{_PACKAGE}.{name}")
    return sys.modules[f"{_PACKAGE}.{name}"]


def _warn(text: str) -> None:
    if sys.stderr is not None:
        print(f"epochalloc: {text}", file=sys.stderr)


def _freeze_if_worker() -> None:
    """Runs first in a forked child, before any of the program's hooks can make objects."""
    is_worker = get_ident() in threads_forking_workers
    threads_forking_workers.clear()
    if is_worker:
        import gc

        gc.freeze()


def vllm_plugin() -> None:
    """The vllm.general_plugins entry point, which vLLM calls wherever the package is installed."""
    if _watched:
        watch(_VLLM_PATCHES)


def sglang_plugin() -> None:
    """The sglang.srt.plugins entry point, which is called likewise."""
    if _watched:
        watch(_SGLANG_PATCHES)


def watch_imports() -> None:
    """A late install() needs this much without the integrations, for the sake of Pool."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
        if (module := sys.modules.get(_POPEN)) is not None:
            _forget_terminated_children(module)


def watch(patches: "dict[str, tuple[str, str]]" = _PATCHES) -> None:
    """Patches the modules that are loaded now, and the others when they are."""
    if not _watched:
        watch_imports()
        os.register_at_fork(after_in_child=_freeze_if_worker)
    for name, patch in patches.items():
        if name not in _watched:
            _watched[name] = patch
            if (module := sys.modules.get(name)) is not None:
                _patch(name, module)
    if patches is _PATCHES and _PACKAGE in sys.modules:
        watch(_LABEL_PATCHES)


def _patch(name: str, module: "ModuleType") -> None:
    if name == _PACKAGE:
        return watch(_LABEL_PATCHES) if _watched else None
    if name == _POPEN:
        return _forget_terminated_children(module)
    try:
        apply = _plug_in("integrations._patching").apply
    except ImportError as error:
        _warn(f"{name} is left as it is: {error}")
    else:
        apply(*_watched[name], module)
    return None


class _Finder:
    """Leaves the finding to the other finders, and only borrows the loader of a watched module."""

    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if _native is not None and sys.path != _noted_path:
            note_packages(_native)
        if (name not in _watched and name not in (_PACKAGE, _POPEN)) or name in _being_found:
            return None
        _being_found.add(name)
        try:
            for finder in sys.meta_path:
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            _being_found.discard(name)


class _Loader:
    def __init__(self, spec: "ModuleSpec") -> None:
        self._name = spec.name
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "ModuleType") -> None:
        if module.__spec__ is not None and module.__spec__.loader is self:  # type: ignore[comparison-overlap]
            module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _patch(self._name, module)
