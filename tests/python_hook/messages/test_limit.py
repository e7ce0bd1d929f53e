import pytest

import epochalloc
from tests.support.processes import Mode, run_python


def log_of(scenario, mode, **options):
    code = f"from tests.python_hook.messages import limits; limits.{scenario}()"
    return run_python(code, mode, **options).stderr


@pytest.mark.parametrize(
    "scenario",
    [
        "large_block",
        "growing_buffer",
        "small_objects",
        "small_objects_in_a_thread",
        "clean_up_can_allocate",
        "other_threads_do_not_fail",
        "other_tasks_do_not_fail",
        "fails_only_once_in_a_thread",
        "nested",
        "tensor",
    ],
)
def test_only_the_greedy_message_fails(scenario, mode):
    (line,) = log_of(scenario, mode).splitlines()
    assert line.startswith('epochalloc: failing message "greedy" in process')
    assert "MiB, which is more than its limit of" in line


def test_growth_between_frees_of_older_objects_is_stopped():
    assert "failing message" in log_of("small_objects_between_frees", Mode.PRELOADED)


@pytest.mark.parametrize("scenario", ["array", "rust_would_abort"])
def test_native_libraries_fail_without_a_crash(scenario):
    assert "failing message" in log_of(scenario, Mode.PRELOADED)


@pytest.mark.parametrize(
    "scenario", ["another_message_frees_its_blocks", "a_task_that_it_starts_has_its_own_epoch"]
)
def test_an_innocent_message_does_not_fail(scenario):
    assert log_of(scenario, Mode.PRELOADED) == ""


@pytest.mark.parametrize("limit", ["50M", " 50 MiB ", "auto", "AUTO"])
def test_the_setting(limit):
    env = {"EPOCHALLOC_MESSAGE_LIMIT": limit, "EPOCHALLOC_LIMIT": "300M"}
    assert log_of("from_the_setting", Mode.PRELOADED, env=env).count("failing message") == 1


@pytest.mark.parametrize(
    ("limit", "error"),
    [("lots", ValueError), ("", ValueError), (-1, ValueError), (1.5, TypeError), (True, TypeError)],
)
def test_refuses_what_is_no_limit(limit, error):
    with pytest.raises(error, match="an epoch's limit must be"):
        epochalloc.epoch("job", limit=limit)
