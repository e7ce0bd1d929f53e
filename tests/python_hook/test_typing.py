"""The installed package's types, as a user's type checker sees them."""

import re
import sys

from tests.support.processes import run

PROGRAM = """
from collections.abc import AsyncIterator
import epochalloc

@epochalloc.epoch
def bare(n: int) -> str: return ""
@epochalloc.epoch("label")
async def labelled() -> bytes: return b""

async def main(source: AsyncIterator[float]) -> None:
    reveal_type(bare(1))
    reveal_type(await labelled())
    for item in epochalloc.epochs([1]): reveal_type(item)
    async for other in epochalloc.epochs(source): reveal_type(other)
    reveal_type(epochalloc.stats().domains["torch"].live_bytes)
    reveal_type(epochalloc.install().python.active)
    epochalloc.stats().live_bytes = 0
    epochalloc.stats().life_bytes
"""


def test_types_flow_through_and_mistakes_are_caught(tmp_path):
    mypy = [sys.executable, "-m", "mypy", "--strict", "-c", PROGRAM]
    text = run(*mypy, cwd=tmp_path, check=False).stdout
    revealed = re.findall(r'Revealed type is "(?:builtins\.)?(.*)"', text)
    assert revealed == ["str", "bytes", "int", "float", "int", "bool"]
    assert re.findall(r"error: .*\[(.*)\]", text) == ["misc", "attr-defined"]
