"""What `epochalloc run` does for real libraries that bundle an allocator."""

import pytest

from tests.support.child import MIB
from tests.support.processes import Mode, observe, run_python

ARROW = """
    import pyarrow
    buffer = pyarrow.allocate_buffer(MIB)
    report([pyarrow.default_memory_pool().backend_name, domain_of(buffer.address)])
"""


def test_arrows_buffers_are_on_the_heap():
    assert observe(ARROW, Mode.PRELOADED) == ["system", "malloc"]


@pytest.mark.parametrize(
    "env", [{"ARROW_DEFAULT_MEMORY_POOL": "mimalloc"}, {"EPOCHALLOC_DISABLE": "1"}]
)
def test_the_users_choice_and_a_rollback_leave_arrow_its_own_pool(env):
    assert observe(ARROW, Mode.PRELOADED, env=env) == ["mimalloc", None]


def test_polars_reads_the_setting():
    # Its jemalloc prints the options that it ran with, as the process ends.
    code = """
        import os
        os.environ["_RJEM_MALLOC_CONF"] += ",stats_print:true,stats_print_opts:mdablxe"
        import polars
    """
    options = run_python(code, Mode.PRELOADED).stderr
    assert "opt.dirty_decay_ms: 100 " in options
    assert "opt.muzzy_decay_ms: 0 " in options


def test_duckdb_gives_back_a_table_that_is_dropped():
    code = """
        import duckdb
        db = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
        before = resident_bytes()
        db.execute("create table job as select range a, -range b from range(8000000)")
        full = resident_bytes()
        db.execute("drop table job")
        report([full - before, resident_bytes() - before])
    """
    full, left = observe(code, Mode.PRELOADED)
    assert full > 100 * MIB
    assert left < 30 * MIB
