"""The ways to switch the integrations on, and what a handler can see of them."""

import ctypes
import gc
import os
import weakref

import epochalloc
from epochalloc import _native
from tests.support.processes import preload_library


def switched_on(way):
    """The environment for a way. For "enable", the application calls `enable_if_asked`."""
    if way == "preloaded":
        return {"LD_PRELOAD": preload_library()}
    return {"setting": {"EPOCHALLOC_INTEGRATIONS": 1}, "enable": {"CALL_ENABLE": 1}, "off": {}}[way]


def enable_if_asked():
    if "CALL_ENABLE" in os.environ:
        import epochalloc.integrations

        epochalloc.integrations.enable()


class Model:
    """Stands for what a worker loads as it starts. Only the cycle collector can free it."""

    loaded = ()

    def __init__(self):
        self.me = self

    @classmethod
    def load(cls, *_, **__):
        cls.loaded += (cls(),)


def models_are_freed():
    """Drops them. None if this process has loaded none."""
    watches = [weakref.ref(model) for model in Model.loaded]
    Model.loaded = ()
    gc.collect()
    return all(watch() is None for watch in watches) if watches else None


def seen():
    return {
        "label": _native.open_label(),
        "ended": epochalloc.stats().epochs_ended,
        "hooked": _native.domain_of(id(bytes(100))) is not None,
        "frozen": gc.get_freeze_count(),
        "pid": os.getpid(),
    }


def labels():
    """Every label that this process has used."""
    text = ctypes.CDLL("libepochalloc.so.1").epochalloc_label_text
    text.restype = ctypes.c_char_p
    return [label.decode() for number in range(1, 255) if (label := text(number))]
