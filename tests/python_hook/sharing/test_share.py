"""share(), in real interpreters."""

import gzip
import signal

import pytest

from tests.python_hook.sharing import exits, scenarios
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


def text_of(file):
    try:
        return gzip.decompress(file.read_bytes()) if "packed" in file.name else file.read_text()
    except EOFError:
        return None


@pytest.mark.parametrize("seeds", [range(20), range(20, 40)], ids=["0-19", "20-39"])
def test_no_write_is_lost_at_exit(interpreter, seeds, tmp_path):
    python, env = interpreter

    def outcome(seed, share):
        (folder := tmp_path / f"{seed}-{share}").mkdir()
        code = f"import epochalloc; share = {share}\n{exits.draw(seed)}"
        errors = run(python, "-Wignore", "-c", code, folder, env=env).stderr
        return {(file.name, text) for file in folder.iterdir() if (text := text_of(file))}, errors

    files = 0
    for seed in seeds:
        (plain, plain_errors), (shared, errors) = (
            outcome(seed, share) for share in ("id", "epochalloc.share")
        )
        # CPython itself loses some, as when a file is frozen.
        assert shared >= plain, exits.draw(seed)
        # A gzip file in a cycle makes that complaint in some orders of finalising, shared or not.
        assert plain_errors or not errors or "lost gzip_file" in errors, exits.draw(seed)
        files += len(plain)
    assert files > len(seeds)


@pytest.mark.parametrize("holder", ["[capsule]", "[((capsule,),)]", "{1.5: capsule}"])
def test_what_acts_only_in_its_deallocator_does_so_at_exit(interpreter, holder):
    python, env = interpreter
    code = f"""if True:
        import ctypes, epochalloc, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        new = ctypes.pythonapi.PyCapsule_New
        new.restype, new.argtypes = ctypes.py_object, [ctypes.c_void_p] * 3
        capsule = new(1, None, ctypes.cast(ctypes.CDLL(None).abort, ctypes.c_void_p))
        epochalloc.share(table := {holder})
        del capsule
        print("alive", flush=True)
    """
    result = run(python, "-c", code, env=env, check=False)
    assert (result.stdout, result.returncode) == ("alive\n", -signal.SIGABRT)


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
