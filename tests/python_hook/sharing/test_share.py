"""share(), in real interpreters."""

import pytest

from tests.python_hook.sharing import scenarios
from tests.support.conda import VERSIONS, preloaded_python
from tests.support.processes import observe, run


@pytest.fixture(scope="module", params=VERSIONS)
def interpreter(request, tmp_path_factory):
    return preloaded_python(request.param, tmp_path_factory.mktemp("packages"))


@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_scenario(interpreter, name):
    python, env = interpreter
    result = run(python, "-Wignore", scenarios.__file__, name, env=env)
    assert (result.stdout, result.stderr) == ("flushed" * ("flushed" in name), "")


def test_it_is_sound_under_cpythons_debug_allocator(interpreter):
    python, env = interpreter
    name = "shared_objects_can_be_changed_pickled_and_collected_round"
    assert run(python, "-Xdev", scenarios.__file__, name, env=env).stderr == ""


@pytest.mark.parametrize(
    ("env", "code", "words"),
    [({"EPOCHALLOC_DISABLE": 1}, "", "DISABLE"), ({}, "sys.abiflags = 'd'", "not been tested")],
)
def test_where_it_may_not_act_it_says_why(env, code, words):
    code = f"""
        import gc, sys; {code}
        table = [[]]
        report(epochalloc.share(table).as_dict() | {{"tracked": gc.is_tracked(table)}})
    """
    result = observe(code, env=env)
    assert (result["shared"], result["left"], result["tracked"]) == ({}, {"list": 1}, True)
    assert words in result["reason"]
