"""A worker that drops its privileges may no longer open its own /proc/self/pagemap."""

import pytest

from tests.support.child import MIB
from tests.support.processes import Mode, observe


@pytest.mark.parametrize("drops_privileges", [False, True])
def test_a_growing_mapping_is_still_found_and_measured(drops_privileges):
    code = f"""
        import ctypes, mmap, os, time
        PR_SET_DUMPABLE, NOBODY = 4, 65534
        # The modules that it imports may be out of the new user's reach.
        epochalloc.diagnose()
        if {drops_privileges}:
            if os.getuid() == 0:
                os.setuid(NOBODY)
            ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, ctypes.c_ulong(0))
            assert not os.access("/proc/self/pagemap", os.R_OK)
        pages = mmap.mmap(-1, 256 * MIB, mmap.MAP_PRIVATE)
        for _ in range(400):
            with epochalloc.epoch():
                pages.write(bytes(MIB // 4))
                time.sleep(0.003)
        report(epochalloc.diagnose().as_dict())
    """
    diagnosis = observe(code, Mode.PRELOADED)
    assert diagnosis["verdict"] == "outside"
    assert diagnosis["mappings"][0]["resident_bytes"] == pytest.approx(100 * MIB, rel=0.1)
