"""Snapshots, and the diagnosis library, which parses them, judges them and makes the words."""

import ctypes
import functools
import json
import os
import time
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from epochalloc import _native
from epochalloc._diagnosis import Cost, Diagnosis
from epochalloc._reader.shapes import conform
from epochalloc._stats import stats_from

_Deliver = ctypes.CFUNCTYPE(None, ctypes.c_char_p)


class _Input(ctypes.Structure):
    """epochalloc_diagnosis_input, in library.h."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("file_bytes", ctypes.c_size_t),
        ("pid", ctypes.c_uint64),
        ("unix_ns", ctypes.c_uint64),
        ("proportional_bytes", ctypes.c_uint64),
        ("root", ctypes.c_char_p),
        ("with_holders", ctypes.c_bool),
        ("has_died", ctypes.c_bool),
    )


class Point(NamedTuple):
    """One reading of the ledger, beside the kernel's figures."""

    unix_seconds: float
    epochs: int
    live_bytes: int
    cached_bytes: int
    fragmented_bytes: int
    metadata_bytes: int
    kernel_bytes: int
    """Anonymous and shared resident memory; for several processes, their proportional memory."""
    proportional_bytes: int = 0
    processes: int = 1


class Spike(NamedTuple):
    """A message that raised memory by much."""

    unix_seconds: float
    label: str
    peak_bytes: int


class Snapshot:
    """One process at one moment. Raises ValueError if `contents` is no snapshot."""

    def __init__(self, contents: bytes, running_pid: int = 0, root: str = "") -> None:
        """`running_pid` is its PID as the reader sees it, and `root` prefixes its paths."""
        self.contents, self.running_pid, self.root = contents, running_pid, root
        self.proportional_bytes = 0
        self.has_died = False
        facts = ask("facts", [self])
        self.pid: int = facts["pid"]
        self.parent_pid: int = facts["parent_pid"]
        self.start_ticks: int = facts["start_ticks"]
        self.program: str = facts["program"]
        self.settled_program: str = facts["settled_program"] or self.program
        """Its name when it began to work."""
        self.unix_seconds: float = facts["unix_ns"] / 1e9
        self.stats = stats_from(facts["stats"])
        self.history = [Point(*figures) for figures in facts["history"]]
        self.spikes = [spike for each in facts["spikes"] if (spike := Spike(*each)).peak_bytes]
        self.walks: int = facts["walks"]
        self.obstacle: str | None = facts["obstacle"]
        """Why the process would not look for holders."""


def judge(
    snapshots: Sequence[Snapshot],
    question: str = "diagnosis",
    walked: Collection[Snapshot] | None = None,
    other_bytes: int = 0,
) -> Diagnosis:
    """One diagnosis of a parent and its children. answers.cpp lists the questions.

    Holders come from those `walked`, which by default are all that have ever looked for them.
    `other_bytes` is the memory of the family's processes that publish nothing.
    """
    walked = [each for each in snapshots if each.walks] if walked is None else walked
    diagnosis: Diagnosis = conform(ask(question, snapshots, walked, other_bytes), Diagnosis)
    return diagnosis


def costs_of(snapshots: Sequence[Snapshot], question: str = "costs") -> list[Cost]:
    """Over all of the processes. The costliest label comes first."""
    return [conform(each, Cost) for each in ask(question, snapshots)]


def ask(
    question: str,
    snapshots: Sequence[Snapshot],
    walked: Collection[Snapshot] = (),
    other_bytes: int = 0,
) -> Any:
    inputs = (_Input * len(snapshots))()
    for index, each in enumerate(snapshots):
        now_ns = time.time_ns() if each.running_pid else 0
        figures = len(each.contents), each.running_pid, now_ns, each.proportional_bytes
        flags = each in walked, each.has_died
        inputs[index] = _Input(each.contents, *figures, os.fsencode(each.root), *flags)
    answers: list[bytes] = []
    sizes = ctypes.c_size_t(len(inputs)), ctypes.c_uint64(other_bytes)
    _library().epochalloc_diagnosis_answer(
        question.encode(), inputs, *sizes, _Deliver(answers.append)
    )
    answer = json.loads(answers.pop().decode(errors="replace"))
    if isinstance(answer, dict) and "error" in answer:
        raise ValueError(answer["error"])
    return answer


@functools.cache
def _library() -> ctypes.CDLL:
    folder = os.path.dirname(_native.__file__)
    return ctypes.CDLL(f"{folder}/lib/libepochalloc_diagnosis-{_native.VERSION}.so")
