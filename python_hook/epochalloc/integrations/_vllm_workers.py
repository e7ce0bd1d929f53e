"""vLLM starts its workers in two ways that would leave them without epochalloc."""

import os
from types import ModuleType
from typing import Any

import _epochalloc_startup as _startup
from epochalloc import _native
from epochalloc.integrations._patching import function_of, or_unmarked, replaces
from epochalloc.integrations._preload import split_preload


def patch_cpu_platform(module: ModuleType) -> None:
    """It puts a tcmalloc of its own at the front of LD_PRELOAD, where it would take malloc."""
    # Otherwise the user has chosen another malloc.
    if not _native.serves_malloc():
        return
    name = "check_and_update_config"
    configure = vars(module.CpuPlatform)[name].__func__

    @replaces(module.CpuPlatform, name)
    def check_and_update_config(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return configure(cls, *args, **kwargs)
        finally:
            ours, others = split_preload()
            if ours:
                os.environ["LD_PRELOAD"] = ":".join(ours + others)

    setattr(module.CpuPlatform, name, classmethod(check_and_update_config))


def patch_ray_executor(module: ModuleType) -> None:
    """A raylet starts these workers, and vLLM gives them its variables only once they run."""
    build = function_of(module.RayExecutorV2, "_build_runtime_env", takes=1)

    @replaces(module.RayExecutorV2, "_build_runtime_env")
    def build_runtime_env(*args: Any, **kwargs: Any) -> Any:
        runtime_env = build(*args, **kwargs)
        with or_unmarked("vllm"):
            runtime_env["env_vars"] = _variables_for_workers() | runtime_env.get("env_vars", {})
        return runtime_env


def _variables_for_workers() -> dict[str, str]:
    variables = {name: text for name, text in os.environ.items() if name.startswith("EPOCHALLOC_")}
    # A node that has been rolled back stays so.
    variables.pop("EPOCHALLOC_DISABLE", None)
    # A node that has the package at another path then installs it late.
    variables[_startup.SETTING] = "1"
    if (ours := split_preload()[0]) and _native.serves_malloc():
        # Ray fills in the node's own libraries.
        variables["LD_PRELOAD"] = ":".join([*ours, "${LD_PRELOAD}"])
    return variables
