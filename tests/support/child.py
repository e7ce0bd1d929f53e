"""For code that runs inside a process under test."""

import json
import time

from epochalloc import _native

MIB = 1 << 20


def report(value):
    """Hands a value to `processes.observe`."""
    print(json.dumps(value), flush=True)


def status_bytes(field, pid="self"):
    """A figure of the kernel's, such as RssAnon or VmSize."""
    with open(f"/proc/{pid}/status") as lines:
        return next(1024 * int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def resident_bytes(pid="self"):
    return status_bytes("RssAnon", pid)


def domain_of(address):
    """The domain that the block at `address` counts under, or None if it is not epochalloc's."""
    return _native.domain_of(address)


def wait_until(condition, seconds=60):
    """Polls until `condition()` is true and returns its value, or fails after a generous limit."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s: {condition}")
        time.sleep(0.02)
    return value
