"""What a program sees of the pacer. Run as a module, on any version, with a scenario's name."""

import sys

from tests.python_hook.pacer import bounds, forks, unchanged  # noqa: F401 (they fill SCENARIOS)
from tests.python_hook.pacer.support import SCENARIOS

SETTINGS = {
    # With these a release has no deadline, which a busy machine could make it miss.
    "what_they_free_goes_back_in_the_same_step": {"EPOCHALLOC_RETAIN": 0, "EPOCHALLOC_IDLE": "off"},
}


if __name__ == "__main__":
    SCENARIOS[sys.argv[1]]()
