"""What the pacer's scenarios share."""

import gc
import threading
import time

import epochalloc
from epochalloc import epoch

MIB = 1 << 20
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


class Cycle:
    def __init__(self, size=0):
        self.me, self.payload = self, bytes(size)


def watch():
    """A list that gains the generation of each collection from now on."""
    started = []
    gc.callbacks.append(lambda phase, info: phase == "start" and started.append(info["generation"]))
    return started


def live_mib():
    return epochalloc.stats().live_bytes // MIB


def peak_mib():
    return epochalloc.stats().peak_live_bytes // MIB


def in_thread(function):
    failures = []
    threading.excepthook = failures.append
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()
    assert not failures, failures


def make_large_garbage():
    with epoch():
        for _ in range(2000):
            Cycle(MIB)


def make_old_garbage(count):
    """Each cycle is promoted to the oldest generation before it is dropped."""
    for _ in range(count):
        cycle = Cycle(MIB)
        gc.collect(1)
        del cycle
        time.sleep(0.005)


def assert_old_garbage_is_collected():
    """How soon depends on how long a full collection takes on this machine."""
    start_mib = live_mib()
    for made_mib in range(40, 4000, 40):
        make_old_garbage(40)
        if live_mib() - start_mib < made_mib - 30:
            return
    raise AssertionError(f"{live_mib()} MiB are live")
