"""What a program sees of share(). Run as a script, on any version, with a scenario's name."""

import collections
import copy
import dataclasses
import datetime
import decimal
import functools
import gc
import os
import pickle
import sys
import threading
import weakref

from epochalloc import purge, share

HAS_IMMORTALS = sys.version_info >= (3, 12)
SCENARIOS = {}
Pair = collections.namedtuple("Pair", "left right")


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


@dataclasses.dataclass
class Plain:
    value: object


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


class Finalised:
    deaths = 0

    def __del__(self):
        Finalised.deaths += 1


def record(n):
    return {
        f"key {n}": (n + 1000, n / 7, b"%d bytes" % n),
        "objects": [Plain(f"plain {n}"), Slotted([n / 3]), Pair(n + 2000, {f"set {n}"})],
        "others": collections.deque([datetime.date.fromordinal(n + 1), decimal.Decimal(n)]),
    }


def read(table):
    for row in table:
        for key, value in row.items():
            hash(key), [*value]
        plain, slotted, pair = row["objects"]
        hash(plain.value), slotted.value[0], [*pair.right]


def private_kib():
    with open("/proc/self/smaps_rollup") as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith("Private_Dirty"))


def copied_mib(work):
    if (child := os.fork()) == 0:
        before = private_kib()
        work()
        purge()  # cached pages are private too, but no copies
        os._exit(max(private_kib() - before, 0) // 1024)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@scenario
def children_read_and_collect_without_copying():
    table = [record(n) for n in range(20_000)]
    assert copied_mib(lambda: read(table)) > 15 < copied_mib(gc.collect)
    result = share(table)
    assert copied_mib(gc.collect) < 6
    if HAS_IMMORTALS:
        assert copied_mib(lambda: read(table)) < 3
        assert (result.shared["Plain"], result.shared["Decimal"]) == (20_000, 20_000)
        assert (result.left, result.reason, share(table).shared) == ({}, None, {})
    else:
        assert (result.shared, result.left["Plain"]) == ({}, 20_000)
        assert "3.12" in result.reason


@scenario
def shared_objects_can_be_changed_pickled_and_collected_round():
    table = [record(n) for n in range(100)]
    twin = copy.deepcopy(table)
    share(table)
    assert pickle.loads(pickle.dumps(table)) == twin == copy.deepcopy(table)
    for rows in (table, twin):
        for row in rows:
            row["objects"][0].later = row["objects"][1].value = [Plain([1])]
            row["objects"][0].value += "more"
            sys.intern(next(iter(row)))
            row["new"] = {"list": list(range(100))}
        del rows[::2]
    gc.collect()
    assert table == twin

    added = Plain(None)
    added.value, watch = [added, table], weakref.ref(added)
    table[0]["added"] = added
    del added
    gc.collect()
    assert watch() is table[0].pop("added")
    gc.collect()
    assert watch() is None


@scenario
def finalisers_and_weak_references_still_act():
    watched = Plain(1)
    watch = weakref.ref(watched)
    ring = [[Finalised()]]
    ring[0].append(ring)
    hidden = [functools.partial(print, Finalised())]
    table = {
        "ring": ring,
        "hidden": hidden,
        "watched": [watched],
        "data": [[1.5, threading.Lock()]],
    }
    result = share(table)
    assert {"Finalised": 1, "partial": 1, "Plain": 1}.items() <= result.left.items()
    assert result.reason
    assert result.shared.get("float") == (1 if HAS_IMMORTALS else None)
    del table, ring, hidden, watched
    gc.collect()
    assert (Finalised.deaths, watch()) == (2, None)


@scenario
def nesting_has_no_limit():
    chain = None
    for _ in range(500_000):
        chain = [chain]
    result = share(chain, chain)
    assert (result.shared or result.left) == {"list": 500_000}
    assert share().as_dict()["shared"] == {}


@scenario
def none_of_the_programs_code_runs():
    class Touchy(dict):
        def __getattribute__(self, *_):
            raise AssertionError

        __iter__ = __hash__ = __eq__ = __len__ = __getattribute__

    result = share([Touchy(key=[2.5])])
    assert (result.shared or result.left)["list"] == 2


@scenario
def files_of_a_shared_classs_module_are_flushed_at_exit():
    global output
    output = open(os.dup(1), "w")  # noqa: SIM115
    output.write("flushed")
    share([Plain(1), record])


if __name__ == "__main__":
    SCENARIOS[sys.argv[1]]()
