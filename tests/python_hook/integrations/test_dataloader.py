"""Real DataLoader workers, under each start method."""

import json
import sys

import pytest

from tests.python_hook.integrations.ways import switched_on
from tests.support.processes import run

METHODS = ["fork", "spawn", "forkserver"]


def marked(label):
    return [[[2 * batch, 2 * batch + 1], label, [batch, batch], "torch"] for batch in range(3)]


@pytest.mark.parametrize("way", ["preloaded", "enable"])
def test_each_batch_of_a_worker_is_an_epoch(way):
    script = [sys.executable, "-m", "tests.python_hook.integrations.loader_script"]
    result = run(*script, *METHODS, "none", env=switched_on(way), timeout=600)
    assert "epochalloc:" not in result.stderr
    found = json.loads(result.stdout)
    assert [batch[1:3] for batch in found.pop("none")] == [["None", [0, 0]]] * 3
    assert found.pop("iterable") == marked("dataloader:Frames")
    assert found == dict.fromkeys(METHODS, marked("dataloader:Images"))


def test_a_worker_freezes_only_what_it_has_inherited():
    script = [sys.executable, "-m", "tests.python_hook.integrations.loader_script"]
    found = json.loads(run(*script, "freeze", *METHODS, env=switched_on("preloaded")).stdout)
    assert found == {method: [method == "fork", True] for method in METHODS}
