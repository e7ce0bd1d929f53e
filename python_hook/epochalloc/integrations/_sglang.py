"""SGLang: epochs for the work of its scheduler, its tokenizer and its detokenizer."""

from types import ModuleType
from typing import Any

from epochalloc.integrations._patching import function_of, mark_calls, mark_methods


def patch_scheduler(module: ModuleType) -> None:
    # Its loops turn even when there is nothing to do, so a turn is no message.
    function_of(module.Scheduler, "process_input_requests", takes=2)
    steps = {"run_batch": "sglang:run_batch", "process_batch_result": "sglang:batch_result"}
    mark_methods(module.Scheduler, steps)
    mark_calls(module.Scheduler, "process_input_requests", _label_unless_empty)


def _label_unless_empty(args: tuple[Any, ...]) -> str | None:
    return "sglang:requests" if len(args) > 1 and args[1] else None


def patch_tokenizer(module: ModuleType) -> None:
    labels = {"_tokenize_one_request": "sglang:tokenize", "_handle_batch_output": "sglang:output"}
    mark_methods(module.TokenizerManager, labels, is_async=True)


def patch_detokenizer(module: ModuleType) -> None:
    # Each of its loops leads here. It looks the method up once, after it has loaded the plugins.
    mark_methods(module.DetokenizerManager, {"handle_batch_token_id_out": "sglang:detokenize"})
