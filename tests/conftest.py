"""Fixtures for all tests. They test the installed package, as `make test` sets it up."""

import pytest

from tests.support.processes import Mode


@pytest.fixture(params=[Mode.PRELOADED, Mode.LATE], ids=lambda mode: mode.value)
def mode(request):
    """Each way of putting a Python process on epochalloc."""
    return request.param
