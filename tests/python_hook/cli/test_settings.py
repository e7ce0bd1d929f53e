"""What the commands make of the environment that they are given."""

from tests.support.processes import COMMAND, LAUNCHER, run

KUBERNETES = {
    "EPOCHALLOC_METRICS_SERVICE_HOST": "10.0.0.11",
    "EPOCHALLOC_METRICS_SERVICE_PORT": "9400",
    "EPOCHALLOC_METRICS_SERVICE_PORT_HTTP": "9400",
    "EPOCHALLOC_METRICS_PORT": "tcp://10.0.0.11:9400",
    "EPOCHALLOC_METRICS_PORT_9400_TCP": "tcp://10.0.0.11:9400",
    "EPOCHALLOC_PORT_53_UDP_PROTO": "udp",
}


def test_a_kubernetes_services_variables_are_no_mistakes():
    assert run(*LAUNCHER, "true", env=KUBERNETES).stderr == ""
    assert "not a setting" in run(*LAUNCHER, "true", env={"EPOCHALLOC_PORT": 1}, check=False).stderr


def test_the_rollback_switch_gets_past_any_mistake():
    env = {"EPOCHALLOC_DISABLE": 1, "EPOCHALLOC_RETIAN": 0, "EPOCHALLOC_RETAIN": "lots"}
    assert run(*LAUNCHER, "sh", "-c", "echo started$LD_PRELOAD", env=env).stdout == "started\n"


def test_doctor_tries_the_snapshot_directory(tmp_path):
    env = {"EPOCHALLOC_SNAPSHOT_DIR": tmp_path / "missing"}
    result = run(*COMMAND, "doctor", env=env, check=False)
    assert result.returncode == 1
    assert f"{tmp_path}/missing: No such file" in result.stdout
