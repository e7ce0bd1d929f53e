"""Ray's daemons keep their jemalloc, and its Python workers get epochalloc.

Ray preloads jemalloc only where LD_PRELOAD is unset, and the raylet then unsets it for workers.
"""

import os
from types import ModuleType
from typing import Any

from epochalloc.integrations._patching import function_of, replaces
from epochalloc.integrations._preload import split_preload

_WORKER_COMMAND = "--python_worker_command="


def patch_services(services: ModuleType) -> None:
    start = function_of(services, "start_ray_process", takes=2)
    raylet = services.ray_constants.PROCESS_TYPE_RAYLET
    daemons = (services.ray_constants.PROCESS_TYPE_GCS_SERVER, raylet)

    @replaces(services, "start_ray_process")
    def start_ray_process(command: list[str], process_type: str, *args: Any, **kwargs: Any) -> Any:
        ours, others = split_preload()
        # With a library of the user's own there, Ray would not have used jemalloc either.
        if process_type not in daemons or others or not ours:
            return start(command, process_type, *args, **kwargs)
        if process_type == raylet:
            if not any(str(word).startswith(_WORKER_COMMAND) for word in command):
                return start(command, process_type, *args, **kwargs)
            preloading = f"{_WORKER_COMMAND}env LD_PRELOAD={':'.join(ours)} "
            command = [str(word).replace(_WORKER_COMMAND, preloading, 1) for word in command]
        preload = os.environ.pop("LD_PRELOAD")
        try:
            return start(command, process_type, *args, **kwargs)
        finally:
            os.environ["LD_PRELOAD"] = preload
