"""A whole vLLM server with a real model, on the CPU."""

from importlib.util import find_spec
from pathlib import Path

from bench.memory import has_loaded
from bench.vllm_engine.scenarios import TEXT_MODEL
from bench.vllm_engine.server import descendant, serve, vllm_command
from tests.python_hook.integrations.heavy.ray_node import cluster
from tests.stacks.servers import QUESTION, report_with, reporting
from tests.support.processes import LAUNCHER, system_library

TCMALLOC = "libtcmalloc_minimal.so.4"


def bundle_tcmalloc(folder):
    """Makes a view of the package that has it where the makers' CPU wheel does."""
    (folder / "vllm/libs").mkdir(parents=True)
    (folder / "vllm/libs" / TCMALLOC).symlink_to(system_library(TCMALLOC))
    for path in Path(find_spec("vllm").origin).parent.iterdir():
        (folder / "vllm" / path.name).symlink_to(path)


def test_each_process_is_marked_and_keeps_malloc(tmp_path):
    bundle_tcmalloc(tmp_path)
    command = [*LAUNCHER, *vllm_command(TEXT_MODEL)]
    with serve(command, reporting(tmp_path), tmp_path / "log") as server:
        assert "Paris" in server.chat(QUESTION, 12).text
        engine, worker = descendant(server.pid, "::EngineCore"), descendant(server.pid, "::Worker")
        assert has_loaded(worker, TCMALLOC)
        reports = [
            report_with(tmp_path, server.pid, "http:POST /v1/chat/completions"),
            report_with(tmp_path, engine, "vllm:step", "vllm:input", "vllm:output"),
            report_with(tmp_path, worker, "vllm:execute_model"),
        ]
    assert [report["serves_malloc"] for report in reports] == [True] * 3
    assert "epochalloc:" not in (tmp_path / "log").read_text()


def test_a_worker_on_a_cluster_that_was_started_without_epochalloc(tmp_path):
    plugin = tmp_path / "cpu_on_ray-1.dist-info"
    plugin.mkdir()
    (plugin / "METADATA").write_text("Name: cpu-on-ray\nVersion: 1\n")
    (plugin / "entry_points.txt").write_text("[vllm.platform_plugins]\nray = choose:platform\n")
    (tmp_path / "choose.py").write_text("def platform(): return 'cpu_on_ray.CpuOnRay'")
    env = reporting(tmp_path)
    command = [*LAUNCHER, *vllm_command(TEXT_MODEL, "--distributed-executor-backend=ray")]
    with (
        cluster(env, gpus=1) as (node, joining),
        serve(command, env | joining, tmp_path / "log") as server,
    ):
        assert "Paris" in server.chat(QUESTION, 12).text
        worker = descendant(node.pid, "ray::RayWorkerProc")
        assert report_with(tmp_path, worker, "vllm:execute_model")["serves_malloc"]
    assert "epochalloc:" not in (tmp_path / "log").read_text()
