"""When the integrations switch on, what that costs, and what a version that does not fit gets."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.python_hook.integrations.ways import switched_on
from tests.support.conda import preloaded_python
from tests.support.processes import COMMAND, Mode, observe, run, run_python

MODULES_AND_FINDERS = "import sys; print(*sys.modules); print(len(sys.meta_path))"
IS_PATCHED = """
    import uvicorn
    print(hasattr(uvicorn.Server.startup, "__wrapped__"))
"""


def at_start(**options):
    modules, finders = run_python(MODULES_AND_FINDERS, **options).stdout.splitlines()
    return set(modules.split()), int(finders)


def test_installing_the_package_changes_nothing():
    assert not [name for name in at_start()[0] if "epochalloc" in name]
    assert run_python(IS_PATCHED).stdout == "False\n"
    assert run_python(IS_PATCHED, Mode.LATE).stdout == "False\n"


def test_preloading_adds_two_modules_and_one_finder():
    plain_modules, plain_finders = at_start()
    modules, finders = at_start(env=switched_on("preloaded"))
    assert modules - plain_modules - {"gc"} == {"_epochalloc_startup"}
    assert finders - plain_finders == 1


def test_enabling_imports_no_framework():
    added = at_start(env=switched_on("setting"))[0] - at_start()[0]
    assert added
    assert all("epochalloc" in name or name in ("__future__", "gc", "types") for name in added)


@pytest.mark.parametrize(
    ("preloaded", "settings", "patched"),
    [
        (True, {}, True),
        (True, {"EPOCHALLOC_INTEGRATIONS": "auto"}, True),
        (True, {"EPOCHALLOC_INTEGRATIONS": " Off "}, False),
        (True, {"EPOCHALLOC_DISABLE": "1"}, False),
        (False, {"EPOCHALLOC_INTEGRATIONS": "TRUE"}, True),
        (False, {"EPOCHALLOC_INTEGRATIONS": "auto"}, False),
        (False, {"EPOCHALLOC_INTEGRATIONS": ""}, False),
        (False, {"EPOCHALLOC_INTEGRATIONS": "1", "EPOCHALLOC_DISABLE": "1"}, False),
    ],
)
def test_the_settings_decide(preloaded, settings, patched):
    result = run_python(IS_PATCHED, env=switched_on("preloaded" if preloaded else "off") | settings)
    assert (result.stdout, result.stderr) == (f"{patched}\n", "")


def test_a_wrong_value_is_named_and_the_default_applies():
    env = {"EPOCHALLOC_INTEGRATIONS": "celery"}
    result = run_python(IS_PATCHED, env=env | switched_on("preloaded"))
    assert result.stdout == "True\n"
    assert 'EPOCHALLOC_INTEGRATIONS="celery" is not auto, 1 or 0' in result.stderr
    assert run(*COMMAND, "run", "--", "true", env=env, check=False).returncode != 0


@pytest.mark.parametrize(("setting", "layers"), [(None, 1), ("0", 0)])
def test_enable_patches_what_is_already_imported_and_only_once(setting, layers):
    code = """
        import epochalloc.integrations, uvicorn
        epochalloc.integrations.enable()
        epochalloc.integrations.enable()
        function, layers = uvicorn.Server.startup, 0
        while function := getattr(function, "__wrapped__", None):
            layers += 1
        report(layers)
    """
    assert observe(code, env={"EPOCHALLOC_INTEGRATIONS": setting}) == layers


def test_a_patched_module_keeps_its_own_loader():
    code = """
        import importlib.util
        spec = importlib.util.find_spec("gunicorn.workers.sync")
        source = spec.loader.get_source(spec.name)
        from gunicorn.workers import sync
        report([type(sync.__loader__).__name__, sync.__spec__.loader is sync.__loader__,
                "class SyncWorker" in source, hasattr(sync.SyncWorker.run, "__wrapped__")])
    """
    assert observe(code, Mode.PRELOADED) == ["SourceFileLoader", True, True, True]


def test_another_tools_import_hook_that_asks_every_finder_does_not_loop():
    code = """
        import sys

        class Tool:
            @staticmethod
            def find_spec(*arguments):
                others = [finder for finder in sys.meta_path if finder is not Tool]
                return next(filter(None, (finder.find_spec(*arguments) for finder in others)), None)

        sys.meta_path.insert(1, Tool)
    """
    assert (
        run_python(code + IS_PATCHED.replace("    ", "        "), Mode.PRELOADED).stdout == "True\n"
    )


ENGINE = "class EngineCore:\n def step(self): pass\n"
MISFITS = {
    "vllm": {"v1.engine.core": ENGINE, "v1.executor.multiproc_executor": ""},
    "sglang": {"srt.managers.scheduler": "class Scheduler:\n def run_batch(self): pass"},
    "celery": {"concurrency.prefork": "", "concurrency.solo": "def apply_target(): pass"},
    "gunicorn": {"workers.sync": "class SyncWorker:\n async def run(self): pass"},
    "uvicorn": {"server": "class Server:\n def startup(self): pass"},
    "ray": {"_private.function_manager": "class FunctionActorManager:\n get_execution_info = 1"},
    "torch": {"utils.data._utils": ""},
}


@pytest.mark.parametrize("package", MISFITS)
def test_a_version_that_does_not_fit_gives_one_warning_and_is_left_alone(package, tmp_path):
    names = [f"{package}.{name}" for name in MISFITS[package]]
    for name, source in zip(names, MISFITS[package].values(), strict=True):
        path = tmp_path / f"{name.replace('.', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    (tmp_path / package / "__init__.py").write_text("__version__ = '99.0'")
    code = f"""
        import importlib, _epochalloc_startup
        _epochalloc_startup.vllm_plugin()
        _epochalloc_startup.sglang_plugin()
        for name in {names}:
            members = list(vars(importlib.import_module(name)).values())
            members += [x for cls in members if isinstance(cls, type) for x in vars(cls).values()]
            assert not any(hasattr(member, "__wrapped__") for member in members)
    """
    result = run_python(code, flags=["-W", "error"], cwd=tmp_path, env=switched_on("preloaded"))
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"epochalloc: {package} 99.0 does not fit its integration (")


def test_python_315_starts_the_integrations_without_the_pth_file(tmp_path):
    python, env = preloaded_python("3.15", tmp_path)
    (tmp_path / "sitecustomize.py").unlink()
    installed = Path(find_spec("_epochalloc_startup").origin)
    shutil.copy(installed.with_name("epochalloc.start"), tmp_path)
    code = f"""import site, sys
before = len(sys.meta_path)
site.addsitedir({str(tmp_path)!r})
print(len(sys.meta_path) - before)"""
    assert run(python, "-c", code, env=env).stdout == "1\n"
    assert run(python, "-c", code, env=env | {"LD_PRELOAD": None}).stdout == "0\n"
