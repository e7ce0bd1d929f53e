"""torch's DataLoader: an epoch for each batch that a worker process loads and collates."""

from types import ModuleType
from typing import Any

from epochalloc.integrations._patching import function_of, mark_calls


def patch_fetchers(utils: ModuleType) -> None:
    fetchers = (utils.fetch._MapDatasetFetcher, utils.fetch._IterableDatasetFetcher)
    get_worker_info = function_of(utils.worker, "get_worker_info", takes=0)
    for fetcher in fetchers:
        function_of(fetcher, "fetch", takes=1)

    def label_of(args: tuple[Any, ...]) -> str | None:
        # With no workers a batch is only a part of the training step, which is the user's to mark.
        worker = get_worker_info()
        if worker is None:
            return None
        return f"dataloader:{type(getattr(worker, 'dataset', None)).__name__}"

    for fetcher in fetchers:
        mark_calls(fetcher, "fetch", label_of)
