"""What only a real process shows: its logs, its endpoints, and how it ends."""

import os
import re
import shutil
import signal
import socket
import time
from http.client import HTTPConnection
from types import SimpleNamespace
from unittest.mock import Mock

from prometheus_client.parser import text_string_to_metric_families

from consumers.monitor import Monitor, serving
from tests.consumers.brokers.support import until
from tests.consumers.pipeline import ROOT, Pipeline, json_lines
from tests.kafka.server import free_ports

EXAMPLES = [{"text": "good tea", "label": "up"}, {"text": "bad tea", "label": "down"}]


def get(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()
    finally:
        connection.close()


def port_of(process):
    return int(re.search(r"http://127\.0\.0\.1:(\d+)", process.started().log)[1])


def metric(process, name, **labels):
    for family in text_string_to_metric_families(get(port_of(process), "/metrics")[1]):
        for sample in family.samples:
            if sample.name == f"stream_nb_{name}" and labels.items() <= sample.labels.items():
                return sample.value
    return None


def test_a_life_with_metrics_json_logs_a_second_learner_and_signals(anywhere):
    anywhere.configure(log_format="json", monitor={"enabled": True})
    anywhere.send("feedback", [*EXAMPLES, {"text": "good", "label": "up"}, {"id": 1}])
    anywhere.send("messages", [{"text": "good"}, b""])
    first, scorer = anywhere.spawn("learner"), anywhere.spawn("scorer")
    until(lambda: metric(scorer, "records_total") == 2 and metric(first, "lag_records") == 0)
    until(lambda: metric(scorer, "model_examples") == 3)
    assert metric(scorer, "model_version") == metric(first, "model_version") > 3
    assert metric(scorer, "dead_letters_total", reason="empty") == 1
    assert metric(first, "dead_letters_total", reason="no_label") == 1
    assert metric(first, "feedback_accuracy") == 1
    assert get(port_of(first), "/healthz") == get(port_of(scorer), "/healthz") == (200, "ok\n")

    second = anywhere.spawn("learner")
    assert first.wait(60) == 1
    last_word = json_lines(first.log)[-1]
    assert last_word["level"] == "error" and "newer learner" in last_word["message"]

    assert second.started().stop(signal.SIGINT) == scorer.stop(signal.SIGTERM) == 0
    assert "error" not in {line["level"] for line in json_lines(scorer.log)}
    assert "wrote a snapshot" in json_lines(second.log)[-1]["message"]
    assert [label["label"] for label in anywhere.read("labels")] == ["up"]


def test_healthz_names_a_consumer_that_is_not_working(pipeline):
    monitor = Monitor()
    gauges = monitor.gauges("scorer")
    with serving(monitor, pipeline.settings.monitor) as port:
        gauges.working(pipeline.state())
        assert get(port, "/healthz")[0] == 200
        gauges.interrupted()
        status, text = get(port, "/healthz")
        assert status == 503 and "scorer" in text
        assert get(port, "/other")[0] == 404


def test_healthz_fails_while_a_backlog_does_not_move(pipeline, monkeypatch):
    monitor, now = Monitor(), time.monotonic()
    gauges, partition = monitor.gauges("scorer"), ("messages", 0)

    def health_after(seconds, position):
        monkeypatch.setattr(time, "monotonic", lambda: now + seconds)
        gauges.working(pipeline.state())
        gauges.lag({partition: position}, {partition: 10})
        return monitor.health()

    assert health_after(0, 5) == health_after(60, 5) == (200, "ok\n")
    assert health_after(200, 5) == (503, "making no progress: scorer\n")
    assert health_after(201, 6) == health_after(202, 10) == health_after(900, 10) == (200, "ok\n")


def test_on_windows_the_monitors_port_is_not_offered_for_sharing(pipeline, monkeypatch):
    with monkeypatch.context() as windows:
        windows.setattr(socket.socket, "setsockopt", setsockopt := Mock())
        windows.setattr(socket, "os", SimpleNamespace(name="nt"))
        with serving(Monitor(), pipeline.settings.monitor) as port:
            assert port and not setsockopt.called


def test_a_broker_that_cannot_be_reached_gives_one_line(pipeline, client):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    overrides = {"broker": address, "client": client, "kafka": {"connect_timeout_s": 0.5}}
    for command in ["run"], ["status"], ["tail", "labels"]:
        [line] = pipeline.command(*command, code=1, **overrides).stderr.splitlines()
        assert line.startswith(f"stream-nb: cannot reach Kafka at {address}")


def test_a_stop_signal_works_while_the_broker_is_down(own_kafka, prefix, tmp_path):
    with Pipeline(own_kafka.address, None, prefix, tmp_path) as pipeline:
        pipeline.configure(kafka={"connect_timeout_s": 3})
        processes = [
            pipeline.spawn("run", client=client, prefix=f"{prefix}-{client}")
            for client in ("kafka-python", "confluent")
        ]
        for process in processes:
            process.says("scoring ")
            process.says("learning from")
        own_kafka.kill()
        for process in processes:
            process.terminate()
        for process in processes:
            assert process.wait(60) == 0 and "Traceback" not in process.log, process.log


def test_it_runs_from_a_folder_that_cannot_be_written(pipeline, tmp_path):
    """Files stand where the caches' folders would go, since root ignores permissions."""
    install, home = tmp_path / "install", tmp_path / "home"
    for package in "stream_nb", "consumers":
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / package, install / package, ignore=ignored)
    for blocker in home, *(file.with_name("__pycache__") for file in install.rglob("__init__.py")):
        blocker.touch()
    before = set(install.rglob("*"))
    environment = pipeline.environment() | {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    environment |= {"PYTHONPATH": os.fspath(install), "NUMBA_CACHE_DIR": ""}
    environment["NUMBA_OPT"] = "0"  # it has to compile, but the code need not be fast
    pipeline.send("feedback", EXAMPLES)
    pipeline.send("messages", [{"text": "good"}])
    process = pipeline.spawn("run", "--until-idle", popen={"cwd": install, "env": environment})
    assert process.wait(240) == 0 and "compiling" in process.log, process.log
    assert [label["label"] for label in pipeline.read("labels")] == ["up"]
    assert set(install.rglob("*")) == before
