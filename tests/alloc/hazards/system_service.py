"""Runs the command in its arguments as systemd does under SystemCallFilter=@system-service."""

import ctypes
import os
import resource
import sys

from tests.support.processes import run

KILL_PROCESS = ctypes.c_uint32(0x8000_0000)
ALLOW = ctypes.c_uint32(0x7FFF_0000)


def calls_in(group):
    # Each group's name is followed by its members, which are indented.
    groups = {}
    listing = run("systemd-analyze", "syscall-filter", env={"SYSTEMD_COLORS": 0}).stdout
    for line in listing.splitlines():
        if line.startswith("@"):
            members = groups[line.strip()] = []
        elif (name := line.strip()) and not name.startswith("#"):
            members.append(name)

    def expand(name):
        return set().union(*map(expand, groups[name])) if name.startswith("@") else {name}

    return expand(group)


def allow_only(names):
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(KILL_PROCESS))
    for name in names:
        # The calls of other architectures have negative numbers.
        if (number := seccomp.seccomp_syscall_resolve_name(name.encode())) >= 0:
            assert seccomp.seccomp_rule_add_array(rules, ALLOW, number, 0, None) == 0, name
    assert seccomp.seccomp_load(rules) == 0


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    allow_only(calls_in("@system-service"))
    os.execvp(sys.argv[1], sys.argv[1:])
