import json

import pytest

from tests.python_hook.diagnosis.running import HOSTILE, command, running
from tests.python_hook.diagnosis.test_metrics import values
from tests.support.child import MIB
from tests.support.processes import Mode, observe


def costs(scenario, mode=Mode.PRELOADED):
    return observe(f"from tests.python_hook.messages import meter; meter.{scenario}()", mode)


def about(mib):
    return pytest.approx(mib * MIB, abs=MIB, rel=0.02)


def test_one_message_at_a_time_is_exact():
    found = costs("every_domain")
    assert {label: cost["median_peak_bytes"] for label, cost in found.items()} == {
        "large": about(50),
        "small": about(20),
        "mixed": about(60),
        "one after another": about(30),
        "helpers": about(40),
        "bare thread": about(15),
        "outer": about(35),
        "inner": about(25),
        "nothing": about(0),
    }
    assert {(cost["count"], cost["approximate"]) for cost in found.values()} == {(3, False)}


def test_growth_is_seen_between_frees_of_older_objects():
    peaks = [cost["max_peak_bytes"] for cost in costs("growth_between_frees").values()]
    assert peaks == [pytest.approx(4 * MIB, abs=MIB / 4)] * 20


def test_quantiles(mode):
    cost = costs("quantiles", mode)["sized"]
    peaks = [cost[f"{name}_peak_bytes"] for name in ("median", "p99", "max")]
    assert (cost["count"], peaks) == (200, [about(100), about(198), about(200)])


def test_names_the_line_of_the_worst_peak(mode):
    site = costs("worst_line", mode)["upload"]["sites"][0]
    assert (site["source"], site["live_bytes"]) == ("body = bytearray(size * MIB)", about(80))


@pytest.mark.parametrize("scenario", ["overlapping_threads", "overlapping_tasks"])
def test_overlapping_messages_get_their_own_share(scenario):
    found = costs(scenario)
    assert all(cost["approximate"] for cost in found.values())
    # A bytearray of 4 KiB has a terminator, which takes it into a larger size class.
    unit = found["48"]["median_peak_bytes"] / 48
    assert MIB < unit < 1.3 * MIB
    for mib in (4, 16):
        assert found[str(mib)]["median_peak_bytes"] == pytest.approx(mib * unit, abs=MIB)


def test_from_outside_labels_stay_text(tmp_path):
    code = f"""
        import epochalloc
        for _ in range(20):
            with epochalloc.epoch({HOSTILE!r}, limit="1G"):
                bytearray(100 << 20)
            time.sleep(0.01)
        time.sleep(0.2)
        epochalloc.diagnose()
    """
    with running(code, env={"EPOCHALLOC_LIMIT": "2G"}) as worker:
        answer = json.loads(command("costs", worker.pid, "--json").stdout)
        text = command("costs", worker.pid, "--limit= 1 GiB").stdout
        metrics = command("metrics", "--per-process").stdout
        command("record", worker.pid, "-o", tmp_path / "run", "--duration=0.1")
    assert answer["costs"][HOSTILE]["max_peak_bytes"] == about(100)
    capacity = answer["capacity"]
    each = capacity["private_bytes"] + capacity["peak_bytes"]
    assert 0 <= 2048 * MIB - capacity["shared_bytes"] - capacity["workers"] * each < each
    assert "\x1b" not in text
    assert "workers fit in 1.000 GiB" in text

    pid = str(worker.pid)
    buckets = values(metrics, "epochalloc_message_peak_bytes_bucket", "le", pid=pid)
    assert {float(bound): count for bound, count in buckets.items() if count} == dict.fromkeys(
        (2**28, 2**30, 2**32, 2**34, float("inf")), 20
    )
    assert values(metrics, "epochalloc_limit_bytes", "pid")[pid] == 2048 * MIB
    assert values(metrics, "epochalloc_message_limit_bytes", "pid")[pid] == 1024 * MIB

    command("report", tmp_path / "run", tmp_path / "run", "-o", tmp_path / "page")
    page = (tmp_path / "page").read_text()
    assert "<img" not in page
    assert page.count("The cost of a message") == 2
    assert '<text class="spike"' in page


def test_spans_get_the_cost():
    spans = observe(
        """
        import flask, epochalloc, epochalloc.opentelemetry
        from epochalloc.integrations.wsgi import EpochMiddleware
        from opentelemetry.instrumentation.flask import FlaskInstrumentor
        from opentelemetry.sdk.trace import TracerProvider, export
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from tests.support.child import report

        provider, exporter = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(export.SimpleSpanProcessor(exporter))
        epochalloc.opentelemetry.instrument()
        app = flask.Flask("shop")
        app.get("/big")(lambda: str(len(bytearray(40 << 20))))
        FlaskInstrumentor().instrument_app(app, tracer_provider=provider)
        app.wsgi_app = EpochMiddleware(app.wsgi_app)
        app.test_client().get("/big").close()
        with provider.get_tracer("jobs").start_as_current_span("batch"):
            for size in (5, 20, 10):
                with epochalloc.epoch(f"job {size}"):
                    bytearray(size << 20)
        report([dict(span.attributes) for span in exporter.get_finished_spans()])
        """,
        Mode.PRELOADED,
    )
    names = "epochalloc.message.label", "epochalloc.message.peak_bytes"
    assert [[span[name] for name in names] for span in spans] == [
        ["http:GET /big", about(40)],
        ["job 20", about(20)],
    ]


def test_a_forked_child_begins_its_own_count_of_every_label():
    found = observe(
        """
        import os, epochalloc
        from tests.support.child import report

        def serve(mib):
            for label in range(250):
                with epochalloc.epoch(str(label)):
                    bytes(mib << 20)

        serve(2)
        serve(2)
        if os.fork() == 0:
            serve(8)
            report([(cost.count, cost.median_peak_bytes) for cost in epochalloc.costs().values()])
        else:
            os.wait()
        """,
        Mode.PRELOADED,
    )
    assert found == [[1, about(8)]] * 250


def test_figures_are_approximate_if_there_was_no_room_for_the_histogram():
    found = observe(
        """
        import resource, epochalloc
        from tests.support.child import report

        with open("/proc/self/statm") as sizes:
            mapped_bytes = int(sizes.read().split()[0]) * resource.getpagesize()
        for limit in (mapped_bytes + (1 << 20), -1):
            resource.setrlimit(resource.RLIMIT_AS, (limit, -1))
            with epochalloc.epoch(str(limit == -1)):
                pass
        report([epochalloc.costs()[label].approximate for label in ("False", "True")])
        """,
        Mode.PRELOADED,
    )
    assert found == [True, False]
