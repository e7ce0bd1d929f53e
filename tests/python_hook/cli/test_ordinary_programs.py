"""Programs that know nothing of epochalloc work under `epochalloc run` as they do without it."""

import sys

import pytest

from tests.support.processes import LAUNCHER, run

PROGRAM = """
#include <iostream>
#include <map>
#include <string>
int main() {
  std::map<std::string, int> counts;
  for (int n = 0; n < 100000; ++n) ++counts[std::string(n % 50, 'x')];
  std::cout << counts.size();
}
"""
POOL = """
import multiprocessing, sys

def work(n):
    return sum(len(str(i) * 50) for i in range(n * 5000)), preloaded()

def preloaded():
    with open("/proc/self/maps") as maps:
        return "libepochalloc" in maps.read()

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2, maxtasksperchild=3) as pool:
        totals, flags = zip(*pool.map(work, range(12), chunksize=1))
    print(totals)
    print(set(flags))
"""


def test_gxx_compiles_the_same_program(tmp_path):
    (tmp_path / "main.cpp").write_text(PROGRAM)
    run("g++", "-O1", "main.cpp", "-o", "plain", cwd=tmp_path)
    assert run(*LAUNCHER, "g++", "-O1", "main.cpp", "-o", "ours", cwd=tmp_path).stderr == ""
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "plain").read_bytes()
    assert run(*LAUNCHER, tmp_path / "ours").stdout == "50"


@pytest.mark.parametrize(
    "script",
    [
        """
        git init -q -b main .
        for n in $(seq 20); do seq $((n * 3000)) > f$((n % 3)); git add .; git commit -qm $n; done
        git gc -q --aggressive; git fsck --strict; git clone -q . copy; git -C copy log --stat
        """,
        """
        declare -A table
        for n in $(seq 2000); do table[key$n]=$n$n; done
        (echo ${#table[@]} "$(echo "${table[key77]}" | tr 7 x)") & wait
        seq 200000 | sort -r | sha256sum; yes | head -1
        """,
    ],
    ids=["git", "bash"],
)
def test_a_shell_session_gives_the_same_output(tmp_path, script):
    env = {"GIT_CONFIG_GLOBAL": "/dev/null"}
    for role in ("AUTHOR", "COMMITTER"):
        env[f"GIT_{role}_NAME"], env[f"GIT_{role}_EMAIL"] = "test", "test@example.invalid"
        env[f"GIT_{role}_DATE"] = "2020-01-01T00:00:00Z"
    outputs = []
    for name, prefix in (("plain", ()), ("ours", LAUNCHER)):
        (tmp_path / name).mkdir()
        result = run(*prefix, "bash", "-ec", script, cwd=tmp_path / name, env=env)
        outputs.append((result.stdout, result.stderr))
    assert outputs[0] == outputs[1]
    assert outputs[0][0]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_multiprocessing_pool_gives_the_same_answers(tmp_path, method):
    script = tmp_path / "pool.py"
    script.write_text(POOL)
    totals, _ = run(sys.executable, script, method).stdout.splitlines()
    result = run(*LAUNCHER, sys.executable, script, method)
    assert (result.stdout.splitlines(), result.stderr) == ([totals, "{True}"], "")


OVERFLOW = """
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
int main(int count, char** words) {
  std::thread([words] { std::free(strdup(std::string(999, *words[0]).c_str())); }).join();
  volatile char* block = new char[8];
  block[6 + count] = 1;
  delete[] block;
}
"""


@pytest.mark.parametrize(
    ("compiler", "sanitizer"),
    [("g++", "address"), ("g++", "leak"), ("clang++", "address"), ("clang++", "thread")],
)
def test_a_child_built_with_a_sanitizer_runs_and_is_checked(tmp_path, compiler, sanitizer):
    (tmp_path / "main.cpp").write_text(OVERFLOW)
    run(compiler, f"-fsanitize={sanitizer}", "-pthread", "main.cpp", "-o", "child", cwd=tmp_path)
    # Older sanitizers cannot cope with all of a newer kernel's randomisation.
    child = (*LAUNCHER, "setarch", "-R", tmp_path / "child")
    assert run(*child).stderr == ""
    if sanitizer == "address":
        assert "heap-buffer-overflow" in run(*child, "overflow", check=False).stderr
