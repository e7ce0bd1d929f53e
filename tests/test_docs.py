"""The manual's walk-through works as it is written, and its links lead somewhere."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from tests.support.processes import run

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_walk_through(tmp_path):
    page = (ROOT / "docs/memory-grows.md").read_text()
    service, fix, _ = re.findall(r"```python\n(.*?)```", page, re.S)
    before, after = re.findall(r"```console\n(.*?)```", page, re.S)

    def follow(session):
        commands = re.findall(r"^\$ (.*)", session, re.M)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = {"PATH": path, "GUNICORN_CMD_ARGS": "--no-control-socket"}
        printed = run("bash", "-ec", "\n".join(commands), cwd=tmp_path, env=env).stdout
        printed = without_figures(printed.replace(f"{tmp_path}/", "")).splitlines()
        shown = [line for line in session.splitlines() if not line.startswith("$")]
        for line, actual in zip(shown, printed[: len(shown)], strict=True):
            assert actual.startswith(without_figures(line).removesuffix(" ..."))

    (tmp_path / "shop.py").write_text(service)
    try:
        follow(before)
        (tmp_path / "shop.py").write_text(service[: service.rindex("@app")] + fix)
        follow(after)
    finally:
        os.kill(int((tmp_path / "shop.pid").read_text()), signal.SIGTERM)


def without_figures(text):
    return re.sub(r"[\d.]+ [KM]iB", "SIZE", text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
